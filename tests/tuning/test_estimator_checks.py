from sklearn.utils import estimator_checks

from svmqp import SVCCV, SVRCV

SEARCHES = [SVCCV(Cs=3, gammas=1, cv=3), SVRCV(Cs=2, gammas=1, epsilons=1, cv=3)]


@estimator_checks.parametrize_with_checks(SEARCHES)
def test_estimator_checks(estimator, check):
    check(estimator)
