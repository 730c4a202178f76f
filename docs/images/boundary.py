"""Draws the README's picture: python docs/images/boundary.py"""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs, make_moons

import svmqp
from svmqp import plot


def main() -> None:
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 4.2), layout="constrained")

    X, y = make_blobs(50, centers=[[-1.3, -0.8], [1.3, 0.8]], random_state=4)
    linear = svmqp.SVC(kernel="linear", C=0.3).fit(X, y)
    legend = plot.boundary(linear, X, y, limits=((-4, 4), (-3.6, 3.6)), ax=left)["legend"]
    left.set_title("A linear soft margin")

    X, y = make_moons(100, noise=0.22, random_state=0)
    curved = svmqp.SVC(C=5).fit(X, y)
    plot.boundary(curved, X, y, limits=((-1.5, 2.5), (-1.55, 2.05)), legend=False, ax=middle)
    middle.set_title("An RBF kernel")

    plot.kkt(curved, legend=False, ax=right)
    right.set_title("Its certificate: every row on the step")
    right.set_box_aspect(0.9)

    # One legend below serves both boundaries. The first two entries are the classes.
    handles, labels = legend.legend_handles[2:], [text.get_text() for text in legend.texts[2:]]
    legend.remove()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=130, metadata={"Software": None})


if __name__ == "__main__":
    main()
