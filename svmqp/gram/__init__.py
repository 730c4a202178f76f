"""``Gram``: the kernel matrix, whether computed, stored or distributed."""

from svmqp.gram.base import Features, Gram
from svmqp.gram.factory import make_gram

__all__ = ["Features", "Gram", "make_gram"]
