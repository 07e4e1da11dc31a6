"""Intervals and tests over users, since one user's samples are not independent."""

import numpy as np
from scipy import stats

from tagnn.graphs.kernel import Array

ALPHA = 0.01


def margin(values: Array, users: Array) -> float:
    """Half the 95% confidence interval of the samples' mean, from its standard error clustered by user.

    >>> round(margin(np.array([1.0, 1.0, 0.0, 0.0]), np.array([0, 0, 1, 1])), 3)  # 12.706 * 0.5
    6.353
    """
    count = len(np.unique(users))
    if count < 2:
        return np.nan
    residuals = np.bincount(users, values - values.mean())
    error = np.sqrt(count / (count - 1) * (residuals**2).sum()) / len(values)
    return float(stats.t.ppf(0.975, count - 1) * error)


def paired(ours: Array, theirs: Array, users: Array) -> tuple[float, float]:
    """The mean difference between the users' means, and the two-sided p of a paired t-test on them."""
    sizes = np.bincount(users)
    differences = np.bincount(users, ours - theirs)[sizes > 0] / sizes[sizes > 0]
    if len(differences) < 2 or np.ptp(differences) < 1e-12:
        return float(differences.mean()), np.nan
    return float(differences.mean()), float(stats.ttest_1samp(differences, 0).pvalue)
