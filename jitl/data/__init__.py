"""The one way in: every form of the data becomes a `record.Data` of finite numbers."""
