"""Patterns of dates, times and amounts as they are typed, in lower case."""

CURRENCY = "[$€£¥₹₩₽₺]"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
_NTH = r"\d\d?(?:st|nd|rd|th)?"
# Versions such as 1.2.10 are no dates.
_DAY = (
    r"\d{4}[-/.] ?\d\d?[-/.] ?\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d{{4}}[-/]\d\d|\d\d?/\d{{4}}|{_NTH}[-./ ]*{_MONTH}[-,/ ]*\d\d(?:\d\d)?|{_MONTH}[- ](?:{_NTH},? )?\d{{4}}"
    rf"|\d{{4}}[-, ]+{_MONTH}(?:[- ]\d\d?)?|\d{{4}}[- ]?q[1-4]|q[1-4][- ]\d{{4}}"
)
CLOCK = r"(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
DATE = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>{_DAY})"
    rf"(?:(?:,? |t| at )(?P<clock>{CLOCK}) ?(?P<zone>z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)?)?$"
)
