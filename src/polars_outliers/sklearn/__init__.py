"""For scikit-learn: a transformer that caps outliers, a detector, and two robust regressors."""

from polars_outliers.base.errors import needs_extra

with needs_extra("sklearn"):
    from polars_outliers.sklearn.capper import OutlierCapper
    from polars_outliers.sklearn.detector import MCDDetector
    from polars_outliers.sklearn.regressors import RobustRegressor, TrimmedRegressor

__all__ = ["MCDDetector", "OutlierCapper", "RobustRegressor", "TrimmedRegressor"]
