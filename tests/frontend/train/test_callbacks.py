"""`Model`'s loops, its callbacks and summaries."""

import json
import logging
import time

import numpy as np
import pytest

import mindspore as ms
from mindspore import Tensor, nn, ops, train
from mindspore.train.callback import _CallbackManager, _InternalCallbackParam

BATCHES = [(np.ones((2, 2), np.float32), np.zeros((2, 1), np.float32))] * 2


def model_of(*layers, rate=0.1):
    net = nn.SequentialCell(*layers, nn.Dense(2, 1, "ones", "zeros"))
    return ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), rate), {"mae"})


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("way", ["eval", "predict", "another Model"])
def test_each_cell_gets_its_mode_back_after_a_callback_evaluates(way):
    def evaluate(run_context):
        frozen.set_train(False)
        if way == "predict":
            model.predict(Tensor(BATCHES[0][0]))
        else:
            (model if way == "eval" else ms.Model(model.predict_network, nn.MSELoss(), metrics={"mae"})).eval(BATCHES)

    model = model_of(live := nn.BatchNorm1d(2), frozen := nn.BatchNorm1d(2), rate=0.0)
    model.train(1, BATCHES, train.LambdaCallback(on_train_step_end=evaluate))
    assert (live.moving_mean[0].item(), frozen.moving_variance[0].item()) == pytest.approx((0.19, 0.9))


def test_fit_tells_of_its_validations_but_not_through_the_older_methods():
    class Record(train.Callback):
        def step_end(self, run_context):
            heard.append(f"{run_context.original_args().mode} {run_context.original_args().cur_step_num}")

        def on_train_epoch_end(self, run_context):
            super().on_train_epoch_end(run_context)
            heard.append(sorted(run_context.original_args().get("eval_results", ())))

        def on_eval_end(self, run_context):
            heard.append(run_context.original_args().batch_num)

    heard, model = [], model_of()
    model.fit(2, BATCHES, BATCHES[:1], 2, Record(), dataset_sink_mode=True, sink_size=1)
    assert heard == ["train 1", "train 2", [], "train 3", "train 4", 1, ["eval_loss", "mae"]]
    assert not model.predict_network.training
    heard.clear()
    assert model.eval(BATCHES, Record()) == {"mae": pytest.approx(0.0512)}
    assert heard == ["eval 1", "eval 2", 2]


def test_a_generator_serves_for_one_epoch(capsys):
    with pytest.raises(ValueError, match="no rows from its dataset in epoch 2"):
        model_of().train(2, iter(BATCHES), [train.LossMonitor(2), train.TimeMonitor()])
    loss, timing = capsys.readouterr().out.splitlines()
    assert loss.startswith("epoch: 1 step: 2, loss is 0.64") and timing.startswith("Train epoch time: ")


def test_a_plateau_lowers_the_rate_and_then_stops_with_the_best_weights(capsys):
    lower = train.ReduceLROnPlateau("mae", 0.5, 1, True, min_delta=10, min_lr=0.025)
    stop = train.EarlyStopping("mae", 10, 3, True, restore_best_weights=True)
    model, history = model_of(), train.History()
    model.fit(9, BATCHES, BATCHES, callbacks=[lower, stop, history])
    assert capsys.readouterr().out.splitlines() == [
        "Epoch 00002: ReduceLROnPlateau reducing learning rate to 0.05.",
        "Epoch 00003: ReduceLROnPlateau reducing learning rate to 0.025.",
        "Restoring model weights from the end of the best epoch.",
        "Epoch 00004: early stopping",
    ]
    assert model.eval(BATCHES)["mae"] == history.history["mae"][0] > history.history["mae"][-1]
    with pytest.warns(UserWarning, match="cannot monitor 'eval_loss'"):
        model.train(1, BATCHES, train.EarlyStopping())


def test_a_function_sets_the_rate_of_a_step_that_the_model_was_given():
    seen, step = [], model_of().train_network
    ms.Model(step).train(1, BATCHES, train.LearningRateScheduler(lambda *given: seen.append(given) or given[0] / 2))
    assert (seen, step.optimizer.learning_rate.item()) == ([(0.1, 1), (0.05, 2)], pytest.approx(0.025))


def test_a_run_that_fails_leaves_a_checkpoint_and_goes_on_from_its_backup(tmp_path):
    def fail(run_context):
        if run_context.original_args().cur_step_num == 3:
            raise KeyboardInterrupt

    config = train.CheckpointConfig(10, exception_save=True, append_info=["step_num", {"epoch_num": 5}])
    saver, backup = train.ModelCheckpoint("net", tmp_path, config), train.BackupAndRestore(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        model_of().train(2, BATCHES, [saver, backup, train.LambdaCallback(on_train_step_end=fail)])
    stored = ms.load_checkpoint(tmp_path / "net-2_1_breakpoint.ckpt")
    assert (stored["epoch_num"].item(), stored["step_num"].item()) == (7, 3)
    (model := model_of()).train(1, BATCHES, backup)
    assert model.eval(BATCHES)["mae"] == pytest.approx(0.0512)
    assert names_in(tmp_path) == ["net-2_1_breakpoint.ckpt"]


def test_a_loop_of_ones_own_keeps_a_checkpoint_for_each_period(tmp_path, monkeypatch):
    config = train.CheckpointConfig(keep_checkpoint_max=0, keep_checkpoint_per_n_minutes=1)
    arguments = _InternalCallbackParam(train_network=nn.Dense(1, 1), cur_epoch_num=1, batch_num=9)
    monkeypatch.setattr(time, "monotonic", lambda: 25 * arguments.get("cur_step_num", 0))
    with _CallbackManager(train.ModelCheckpoint("net", lambda _: tmp_path, config)) as manager:
        for arguments.cur_step_num in range(1, 7):
            manager.step_end(train.RunContext(arguments))
    assert names_in(tmp_path) == ["net-1_1.ckpt", "net-1_4.ckpt", "net-1_6.ckpt"]


def lines_in(folder, *keys):
    lines = [json.loads(line) for path in sorted(folder.iterdir()) for line in path.read_text().splitlines()]
    return [tuple(line.get(key) for key in keys) for line in lines]


def test_summary_operators_reach_the_record_from_one_graph(mode, tmp_path, caplog):
    class Watched(nn.Cell):
        def __init__(self):
            super().__init__()
            self.scalar = ops.ScalarSummary()

        def construct(self, x):
            self.scalar("sum", x.sum())
            ops.HistogramSummary()("x", x)
            return x * 2

    caplog.set_level(logging.INFO, "cellc")
    net = Watched()
    with ms.SummaryRecord(tmp_path) as record:
        for step in (1, 2):
            net(Tensor([1.0, 3.0]) * step)
            record.record(step)
        record.add_value("scalar", 'a "name"\n', Tensor(0.5))
        record.record(3)
        with pytest.raises(ValueError, match="needs a scalar"):
            record.add_value("scalar", "two", Tensor([1, 2]))
    expected = [(1, "sum", 4, None), (1, "x", None, 3), (2, "sum", 8, None), (2, "x", None, 6)]
    assert lines_in(tmp_path, "step", "name", "value", "max") == [*expected, (3, 'a "name"\n', 0.5, None)]
    assert not caplog.messages


def test_the_collector_records_losses_and_metrics(tmp_path):
    model_of().fit(2, BATCHES, BATCHES, 2, ms.SummaryCollector(tmp_path, 3))
    assert lines_in(tmp_path, "step", "mode", "name") == [
        (1, "train", "loss"),
        (3, "train", "loss"),
        (4, "eval", "mae"),
    ]
    assert np.ravel(lines_in(tmp_path, "value")) == pytest.approx([4, 0.1024, 0.0512], 1e-5)


def test_data_sink_goes_round_the_dataset():
    take = ms.data_sink(int, ms.dataset.NumpySlicesDataset([1, 2, 3], shuffle=False), 2)
    assert [take() for _ in range(3)] == [2, 1, 3]


@pytest.mark.filterwarnings("ignore:.*Ascend")
@pytest.mark.parametrize(
    ("target", "sinks", "expected"),
    [("Ascend", True, [[1, 2], [3, 1], [2, 3]]), ("Ascend", False, [[1, 2, 3]] * 3), ("CPU", True, [[1, 2, 3]] * 3)],
)
def test_a_sunk_epoch_has_sink_size_steps(target, sinks, expected):
    epochs = []

    class Record(train.Callback):
        def on_train_epoch_begin(self, run_context):
            assert run_context.original_args().batch_num == len(expected[0])
            epochs.append([])

        def on_train_step_end(self, run_context):
            epochs[-1].append(int(run_context.original_args().net_outputs))

    ms.set_context(device_target=target)
    rows = ms.dataset.NumpySlicesDataset([1, 2, 3], shuffle=False)
    ms.Model(nn.Identity()).train(3, rows, Record(), dataset_sink_mode=sinks, sink_size=2)
    assert epochs == expected
