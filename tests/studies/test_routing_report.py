import numpy as np
import pytest

import simulator as sim


def at_a_quarter(report):
    return {one.policy: one.hit_rate for one in report.hit_rates if one.share == 0.25}


def test_only_the_users_own_routing_gives_a_static_set_a_gain():
    shipped = at_a_quarter(sim.routing("gpt-oss-20b"))
    assert shipped["static"] == pytest.approx(0.25)
    assert 0.6 < shipped["lru"] < shipped["oracle"]
    assert at_a_quarter(sim.routing("gpt-oss-20b", routing="zipf:1"))["static"] > 0.6


def test_it_says_when_a_default_stands_in():
    assert "default from other models" in sim.routing("deepseek-v3").to_text()
    assert "default" not in sim.routing("gpt-oss-20b").to_text()


def test_a_dense_model_has_no_routing():
    with pytest.raises(sim.InputError, match="dense"):
        sim.routing("llama-2-7b")


def test_the_pictures_show_the_trace(tmp_path):
    np.savez(tmp_path / "t.npz", experts=np.tile(np.arange(58, 64), (4, 26, 1)))
    report = sim.routing("deepseek-v2-lite", routing=tmp_path / "t.npz")
    hits, heat, hottest, distinct = (figure.data[0] for figure in report.plots())
    assert [hits.y[2], hottest.y[2]] == pytest.approx([1, 1])  # a tenth of the experts
    assert np.isnan(heat.z[0]).all()  # a dense block
    assert np.flatnonzero(heat.z[1]).tolist() == list(range(58, 64))
    assert distinct.y[:3] == pytest.approx([6, 6, 6])
