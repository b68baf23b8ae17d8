"""Metrics, over two batches, against their definitions and MindSpore 2.10's figures."""

import numpy as np
import pytest

from mindspore import Tensor, nn, train

SCORES = np.float32([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.5, 0.3, 0.2], [0.2, 0.1, 0.7], [0.3, 0.6, 0.1]])
CLASSES = np.int32([0, 1, 1, 2, 2])
FOUND, TRUE = np.int32([[1, 0], [1, 1], [0, 0], [0, 1], [1, 1]]), np.int32([[1, 0], [0, 1], [1, 0], [1, 1], [1, 1]])


@pytest.mark.parametrize(
    ("metric", "inputs", "expected"),
    [
        (nn.Accuracy(), (SCORES, np.eye(3)[CLASSES]), 0.6),
        (nn.Accuracy().set_indexes([2, 0]), (CLASSES, TRUE, SCORES), 0.6),
        (nn.Accuracy("multilabel"), (FOUND, TRUE), 0.4),
        (nn.Top1CategoricalAccuracy(), (SCORES, CLASSES[:, None]), 0.6),
        (nn.get_metric_fn("topk", 2), (SCORES, CLASSES), 0.8),
        (nn.Precision(), (SCORES, CLASSES), [0.5, 0.5, 1]),
        (nn.Recall(), (SCORES, CLASSES), [1, 0.5, 0.5]),
        (nn.Recall("multilabel"), (FOUND, TRUE), [1, 1, 0, 0.5, 1]),
        (nn.F1(), (SCORES, CLASSES), [2 / 3, 0.5, 2 / 3]),
        (nn.Fbeta(2), (SCORES, CLASSES), [5 / 6, 0.5, 5 / 9]),
        (nn.ConfusionMatrix(3), (SCORES, CLASSES), [[1, 0, 0], [1, 1, 0], [0, 1, 1]]),
        (nn.ConfusionMatrix(2, "target"), (SCORES[:, 0], TRUE[:, 0]), [[1, 0], [0.5, 0.5]]),
        (nn.ConfusionMatrixMetric(metric_name="true positive rate"), (FOUND, TRUE), [5 / 7]),
        (nn.ConfusionMatrixMetric(False, "precision"), (FOUND, TRUE), [1]),
        (nn.MSE(), (FOUND * 2, TRUE), 11 / 5),
        (nn.Perplexity(2), (SCORES, CLASSES), (0.7 * 0.6 * 0.3) ** (-1 / 3)),
        (
            nn.ROC(),
            (np.float32([0.5, 0.5, 0.25, 1, 0]), TRUE[:, 1]),
            [[0, 0, 0.5, 1, 1], [0, 1 / 3, 2 / 3, 2 / 3, 1], [2, 1, 0.5, 0.25, 0]],
        ),
    ],
)
def test_metrics(metric, inputs, expected):
    metric.update(*inputs)
    metric.clear()
    with pytest.raises(RuntimeError, match="no samples"):
        metric.eval()
    for part in (slice(2), slice(2, None)):
        metric.update(*(Tensor(each[part]) for each in inputs))
    np.testing.assert_allclose(metric.eval(), expected, 1e-6)


def test_areas_under_each_classes_curve():
    false, true, _ = nn.ROC(3)(SCORES, CLASSES)
    assert list(map(train.auc, false, true)) == pytest.approx([1, 0.75, 7 / 12])
    with pytest.raises(ValueError, match="only rises or only falls"):
        train.auc([0, 2, 1], [1, 1, 1])


def test_metrics_of_masks_rows_and_words():
    mask, other = np.zeros((2, 7, 7), int)
    mask[1:4, 1:4], other[1, 1] = 1, 1
    assert nn.Dice(0)(mask.reshape(1, -1), other.reshape(1, -1)) == pytest.approx(0.2)
    assert nn.HausdorffDistance()(mask, other, 1) == pytest.approx(8**0.5)
    assert nn.MeanSurfaceDistance(True, "taxicab")(mask, other, 1) == 1
    assert nn.RootMeanSquareDistance()(mask, other, 1) == pytest.approx(3.5**0.5)
    np.testing.assert_allclose(nn.CosineSimilarity()([[3, 4], [4, 3]]), [[0, 0.96], [0.96, 0]])
    assert nn.BleuScore(2)([list("abab")], [[list("abcde"), list("ba")]]) == pytest.approx(
        np.exp(-0.25) * (1 / 3) ** 0.5
    )


def test_a_users_metric_takes_the_inputs_that_were_chosen():
    class Last(train.Metric):
        def clear(self):
            self.seen = None

        @nn.rearrange_inputs
        def update(self, value):
            self.seen = self._convert_data(value)

        def eval(self):
            return self.seen

    assert Last().set_indexes([1])(Tensor(1), Tensor([2])).tolist() == [2]


def test_wrong_inputs_are_named():
    with pytest.raises(ValueError, match="F1 needs classes from 0 to 2"):
        nn.F1()(SCORES, CLASSES + 1)
    with pytest.raises(ValueError, match="needs 2 inputs, but got 3"):
        nn.Accuracy()(SCORES, CLASSES, CLASSES)
    with pytest.raises(ValueError, match="no metric named 'speed'"):
        train.Model(nn.ReLU(), nn.MSELoss(), metrics={"speed"})
