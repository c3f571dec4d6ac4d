"""The blend's statistical choices, in one place. `python -m benchmarks.ablation` measures what each one earns."""

from typing import NamedTuple


class Constants(NamedTuple):
    # The prior share of each kind of member. 0 leaves the agreeing rows out.
    target_only_share: float = 0.25
    agreeing_share: float = 0.12
    corrected_share: float = 0.63
    # Held-out errors count for this much less than a likelihood would. Plain stacking overfits 50 labels.
    temperature: float = 5
    # In log-likelihood: how far a member's prior can fall where its source makes the target's labels less likely.
    # Without it, an unrelated source costs 2% more error at 10 labels.
    most_distrust: float = 20

    # Whether skewed columns and labels give a second set of members, on a log scale.
    log_view: bool = True

    # A source's kernel is learnt by so many steps, each on at most so many rows. Stopping early regularises.
    kernel_steps: int = 28
    kernel_rows: int = 640
    # With several outputs and so many source rows, they take so many steps in turn on one kernel, then so many each.
    rows_to_share: int = 200
    shared_steps: tuple[int, int] = (8, 14)
    # How many extra trees join a source's process in one more member. 0 leaves it out.
    # They cut the error on mixed real tables by 0.7% on average, and by up to 5%.
    trees: int = 40
    most_tree_rows: int = 16384
    # How many bumps on the standardised label, from -3 to 3, sketch its distribution at a row.
    # They cut the error by up to 3% where the target's label is a curved function of the source's.
    label_bands: int = 9

    # A source's prior fades in between these gains in log-likelihood from its features. Below, a source of at least
    # `rows_to_tell` rows is unrelated, and is dropped.
    related_gain: tuple[float, float] = (2, 5)
    rows_to_tell: int = 50
    # Smaller and further sources count only in the pool.
    fewest_source_rows: int = 10
    most_sources: int = 32

    # One member learns a length scale for each feature on the target alone, by so many steps on each training set.
    # It is left out beyond so many rows, columns or training sets. It takes this part of `target_only_share`.
    target_kernel_steps: int = 15
    length_scale_limits: tuple[int, int, int] = (384, 32, 64)
    length_scale_part: float = 0.35

    # How many priors the target's processes average over. Each costs a factorisation.
    n_priors: int = 64
    # A prior's ratio of signal to noise lies between these, evenly on a log scale.
    signal_to_noise: tuple[float, float] = (0.03, 1000)
    # Below 1, most of a prior's signal goes to a few of the kernels.
    concentration: float = 0.4
    # This share of the priors keep the source's offset, with this precision. The others leave it free.
    offset_share: float = 0.25
    offset_precision: float = 20
    # One prior in so many starts from 0 rather than from the source's prediction, which suits a source in other units.
    unscaled_period: int = 7

    # A table of at least so many columns is collinear if its variance lies in this share of the possible directions.
    wide_columns: int = 16
    collinear_share: float = 0.2
    # A source is weak if its features gain less than this in log-likelihood, per row.
    weak_gain: float = 0.05
    # For a collinear table or a weak source, linear models are tried between these ratios of signal to noise. On a
    # collinear table, one that is likelier than the learnt kernel has so many times its prior.
    linear_signal_to_noise: tuple[float, float] = (1e-3, 1e8)
    linear_odds: float = 9

    # Where most labels are one value, each so many other labels cut the reliance on the source's rate by a factor e.
    telling_events: float = 3
    # Without an event, the member that rescales the source's rate has this prior, beside 1 for all others together.
    scarce_share: float = 8
    # The source's rate counts as much as this many events in the target.
    prior_events: float = 2

    # So many trees, with so many rows in a leaf, learn the size of a source's errors, plus this share of their mean.
    noise_trees: int = 20
    noise_leaf_rows: int = 8
    least_noise: float = 0.05
    # A residual's scale is a product of powers of the members' deviation, the source's noise and exp(prediction).
    # These are the powers' prior means and standard deviations.
    cue_powers: tuple[float, float, float] = (0.6, 0.6, 0)
    cue_doubts: tuple[float, float, float] = (0.2, 0.3, 0.15)
    # With so many residuals, half of their asymmetry is believed.
    rows_to_skew: int = 50
    # So many labels, of both domains, can show a bound. An extreme is one if this share of them equal it.
    rows_to_bound: int = 20
    piled_share: float = 0.05

    # Rows are replicates if this share of them join others at under 1 / `replicate_gap` of the distance between groups.
    replicate_share: float = 0.3
    replicate_gap: float = 3
    # Residuals follow the rows' order if neighbours correlate by so many standard errors.
    order_score: float = 3

    # Beyond this many target rows, one kernel replaces the average. It is learnt on a third of them, up to so many.
    most_averaged_rows: int = 1024
    most_pilot_rows: int = 2048
    # The agreement weights are refitted for every training set, so they learn from samples of these sizes.
    agreeing_rows: tuple[int, int] = (896, 384)

    # Beyond the target's labels, corrected sources with this much of the blend take over whole. Infinity: never.
    trusted_share: float = 0.25

    def among(self, outputs: int) -> Constants:
        """The agreeing rows are a costly and minor member, so several outputs give each a smaller sample."""
        source, target = self.agreeing_rows
        return self._replace(agreeing_rows=(max(source // 2, int(source / outputs**0.5)), target))
