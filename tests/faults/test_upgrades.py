"""Stored files after the library, a default or the user's own code has changed."""

import dataclasses
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import olearn_jax as ol
from olearn_jax._core import storage
from olearn_jax._core.module import Module, Record
from olearn_jax._engine import match, state_migrations
from olearn_jax._forecasts import forecaster, saved_run
from olearn_jax._learners.bandits import indices
from olearn_jax._sweep.store import folder, replaying
from olearn_jax.adversaries import Bernoulli
from tests.release import calls, stored_0_1, stored_0_2
from tests.release.first_defaults import FIRST_DEFAULTS
from tests.test_folders import played, stopped_after  # noqa: F401


def copied(name, tmp_path, release=stored_0_2):
    return shutil.copytree(release.FOLDER / name, tmp_path / name)


def test_every_default_is_listed_with_the_value_that_it_first_had():
    spaces = ol, ol.adversaries, ol.bandits, ol.comparators, ol.families, ol.losses, ol.sets
    kinds = [getattr(space, name) for space in (*spaces, ol.schedules) for name in space.__all__]
    kinds = [x for x in kinds if isinstance(x, type) and issubclass(x, Module)]
    for kind in (x for x in kinds if not issubclass(x, Record)):
        firsts = {
            spec.name: storage.first_default(spec)
            for spec in dataclasses.fields(kind)
            if spec.default is not dataclasses.MISSING and spec.name[0] != "_"
        }
        assert firsts == FIRST_DEFAULTS.get(kind.__name__, {}), "see release/first_defaults.py"


def change_default(monkeypatch, kind, name, value):
    spec = kind.__dataclass_fields__[name]
    first = ol.field(default=value, first_default=spec.default).metadata["first_default"]
    monkeypatch.setattr(spec, "metadata", {**spec.metadata, "first_default": first})
    monkeypatch.setattr(spec, "default", value)


@pytest.mark.parametrize("release", [stored_0_1, stored_0_2, None], ids=["0.1", "0.2", "today"])
def test_a_state_keeps_the_default_with_which_it_was_saved(monkeypatch, tmp_path, release):
    old, new = (ol.MLPoly(discount=x) for x in (1.0, 0.9))
    ol.save_state(path := tmp_path / "state.npz", ol.MLPoly(), old.init(3))
    path = release.FOLDER / release.STATES["MLPoly()"] if release else path
    state = ol.load_state(path, old)
    change_default(monkeypatch, ol.MLPoly, "discount", 0.9)
    chex.assert_trees_all_equal(ol.load_state(path, old), state)
    with pytest.raises(ValueError, match=r"cannot continue with MLPoly\(discount=0.9\)"):
        ol.load_state(path, new)


def test_a_study_keeps_the_default_with_which_it_was_saved(monkeypatch, tmp_path, played):  # noqa: F811
    def play(gap, **more):
        game = ol.Hedge(ol.grid([0.1, 0.3, 1])), Bernoulli(3, gap)
        return ol.sweep(*game, rounds=30, seeds=4, folder=path, **more)

    path = copied("extended", tmp_path)
    change_default(monkeypatch, Bernoulli, "gap", 0.2)
    with pytest.raises(ValueError, match=r"differs in the adversary \(gap\)"):
        play(0.2)
    before = play(0.1)["loss"]
    assert not played
    extended = play(ol.grid([0.2, 0.1]), extend=True)
    assert len(played) == before.size
    np.testing.assert_array_equal(extended["loss"].sel(gap=0.1), before)


def test_a_combination_keeps_the_default_learner_with_which_it_was_saved(monkeypatch):
    monkeypatch.setattr(forecaster, "DISCOUNTS", (1.0, 0.99, 0.9, 0.8))
    monkeypatch.setattr(saved_run, "_default_learner", saved_run._default_learner.__wrapped__)
    with pytest.raises(ValueError, match=r"made with learner .*=0.95.* continue with .*=0.9\)"):
        stored_0_2.COMBINATIONS["default"](stored_0_2.FOLDER / "combination-default.npz")


def test_a_file_holds_the_defaults_of_a_users_class(tmp_path):
    def with_default(value):
        class Squint(ol.Learner):  # The library has a class of this name, with another default.
            prior: float | None = value

            def init(self, size, key=None):
                return jnp.ones(size)

        return Squint

    ol.save_state(path := tmp_path / "state.npz", with_default(1.0)(), jnp.ones(3))
    np.testing.assert_array_equal(ol.load_state(path, with_default(2.0)(1.0)), np.ones(3))
    with pytest.raises(ValueError, match=r"Squint\(prior=1.0\), .* Squint\(prior=2.0\)"):
        ol.load_state(path, with_default(2.0)())
    assert "prior" not in storage.without_defaults(storage.describe(with_default(1.0)()))


def upgrade(monkeypatch):
    """The library then traces a round differently, to the same effect."""

    def other_step(self, t, carry, drawn):
        return step(self, t + 0 * t, carry, drawn)

    step = match.Match.step
    monkeypatch.setattr(match.Match, "step", other_step)
    monkeypatch.setattr(folder, "library_digest", lambda: "another")


def test_the_digest_of_the_library_follows_its_source(monkeypatch, tmp_path):
    monkeypatch.setattr(storage, "__file__", str(tmp_path / "_core" / "storage.py"))
    digests = set()
    for text in "a + b", "b + a":
        (tmp_path / "match.py").write_text(text)
        digests.add(storage.library_digest.__wrapped__())
    assert len(digests) == 2


def test_a_users_unfinished_runs_go_on_after_an_upgrade(monkeypatch, tmp_path, played):  # noqa: F811
    with stopped_after(monkeypatch, 2):
        stored_0_2.users_study(2000, folder=tmp_path)
    unbroken = stored_0_2.users_study(2000)
    upgrade(monkeypatch)
    played.clear()
    xr.testing.assert_identical(stored_0_2.users_study(2000, folder=tmp_path), unbroken)
    assert 0 < max(played) < 2000


@pytest.mark.parametrize("runs", ["finished", "unfinished"])
def test_an_edit_that_moves_only_the_middle_runs_is_refused_after_an_upgrade(tmp_path, runs):
    path = copied("user-stopped", tmp_path)
    for tile in path.glob("tile-*"):
        if ("run carry" in np.load(tile)) == (runs == "finished"):
            tile.unlink()
    edited = stored_0_2.users_learner(lambda eta: jnp.where(eta == 0.03, 0.04, eta))
    with pytest.raises(ValueError, match=r"other results.* the code of the learner"):
        stored_0_2.users_study(stored_0_2.LONG, edited, folder=path)


def test_a_long_study_is_checked_at_every_setting(monkeypatch, tmp_path):
    monkeypatch.setattr(replaying, "_MOST_ROUNDS", 1)
    edited = stored_0_2.users_learner(lambda eta: jnp.where(eta == 0.03, 0.3, eta))
    with pytest.raises(ValueError, match="other results"):
        stored_0_2.users_study(30, edited, folder=copied("user", tmp_path))


def test_a_corrected_rule_is_not_taken_for_an_edit(monkeypatch, tmp_path):
    def play(**more):
        record = {"arm": lambda round: round.action.argmax()}
        return ol.sweep(ol.bandits.UCB1(), Bernoulli(3), rounds=20, seeds=4, record=record, **more)

    with monkeypatch.context() as patch:
        patch.setattr(indices, "at_least", lambda x: jax.nn.one_hot(x.argmin(), x.size))
        patch.setattr(folder, "_VERSION", 3)
        upgrade(patch)
        before = play(folder=tmp_path)
    now = play()
    assert (before["arm"] != now["arm"]).any()
    xr.testing.assert_identical(play(folder=tmp_path), now)


def test_a_folder_never_mixes_two_rivals_of_a_contextual_bandit(monkeypatch, tmp_path):
    def play(**more):
        return ol.sweep(ol.bandits.LinUCB(), ol.adversaries.LinearArms(4, 3), rounds=20, **more)

    def as_before(self, job, runs):
        save(
            self,
            job,
            dataclasses.replace(runs, report=runs.report | {"regret": -runs.report["loss"]}),
        )

    save = folder.Folder.save
    with monkeypatch.context() as patch:
        patch.setattr(folder.Folder, "save", as_before)
        patch.setattr(folder, "_VERSION", 3)
        play(seeds=2, folder=tmp_path)
    xr.testing.assert_allclose(play(seeds=4, folder=tmp_path, extend=True), play(seeds=4))


def test_an_old_bound_for_the_whole_domain_is_not_mixed_with_those_at_points(monkeypatch, tmp_path):
    def play(rates, scale=1, **more):
        rule = ol.GradientDescent(ol.sets.Box(-1, 3), ol.grid(rates))
        learner = ol.GradientTrick(rule, lambda x, y: scale * x @ y)
        return ol.sweep(learner, np.ones((4, 2)), comparator=ol.comparators.Surrogate(), **more)

    with monkeypatch.context() as patch:
        patch.setattr(match, "follows_point", lambda *_: False)
        patch.setattr(folder, "_VERSION", 3)
        upgrade(patch)
        np.testing.assert_allclose(play([1, 2], folder=tmp_path)["bound"], [13, 12.5])
    with pytest.raises(ValueError, match="other results"):
        play([1, 2], scale=2, folder=tmp_path)
    extended = play([1, 2, 4], folder=tmp_path, extend=True)
    np.testing.assert_allclose(extended["bound"], [5, 8.5, 16.25])


class Calling(ol.Learner):
    scale: float
    edited = None

    def init(self, size, key=None):
        return jnp.zeros(size)

    def predict(self, totals):
        return jax.nn.softmax(-totals)

    def update(self, totals, losses):
        def on_host(scale, x):
            return np.where(scale == Calling.edited, -1, scale)[..., None] * x

        added = jax.pure_callback(on_host, losses, self.scale, losses, vmap_method="broadcast_all")
        return totals + added


def test_an_edit_behind_a_callback_never_gives_an_old_number(monkeypatch, tmp_path):
    def play(**more):
        table = np.float32(calls.numbers(20, 3))
        return ol.sweep(Calling(ol.grid([0.5, 1, 2])), table, **more)["regret"]

    old = play(folder=tmp_path)
    xr.testing.assert_identical(play(folder=tmp_path), old)
    monkeypatch.setattr(Calling, "edited", 1.0)
    with pytest.raises(ValueError, match=r"other results, so it differs in the code of"):
        play(folder=tmp_path)
    monkeypatch.setattr(replaying, "_MOST_ROUNDS", 1)  # As if the runs were many and long.
    monkeypatch.setattr(replaying, "_FEWEST_RUNS", 2)
    new = play()
    assert new[1] != old[1]
    xr.testing.assert_allclose(play(folder=tmp_path), new)


@pytest.mark.slow
def test_a_state_that_gains_and_loses_leaves_goes_on_from_each_file(monkeypatch, tmp_path, played):  # noqa: F811
    def counting(name, **more):
        class Sampling(ol.Learner):
            def init(self, size, key=None):
                return {name: jnp.zeros(size), "key": key} | more

            def predict(self, state):
                return jax.nn.softmax(-state[name])

            def update(self, state, losses):
                key, own = jax.random.split(state["key"])
                seen = jax.random.bernoulli(own, shape=(3,))
                return state | {name: state[name] + seen * losses / 64, "key": key}

        return Sampling()

    def play(learner, **more):
        return ol.sweep(learner, Bernoulli(3), rounds=2000, engine="xla", **more)

    seed = jax.random.key(0)
    old, new = counting("totals", unread=jnp.float32(1)), counting("sums", spare=jnp.float32(7))
    ol.save_state(path := tmp_path / "state.npz", old, old.update(old.init(3, seed), jnp.ones(3)))
    monkeypatch.setattr("olearn_jax._sweep.players.tile_sizes._MOST_SEGMENTS", 3)
    with stopped_after(monkeypatch, 2):
        play(old, folder=tmp_path)
    upgrade(monkeypatch)
    monkeypatch.setattr(state_migrations, "MOVED", ((r"\['sums'\]", "['totals']"),))
    monkeypatch.setattr(state_migrations, "GAINED", (state_migrations.Gained(r"\['spare'\]", 7),))
    monkeypatch.setattr(state_migrations, "DROPPED", (r"\['unread'\]",))

    expected, found = new.update(new.init(3, seed), jnp.ones(3)), ol.load_state(path, new)
    assert expected.pop("key") == found.pop("key") and expected["sums"].any()
    chex.assert_trees_all_equal(found, expected, strict=True)
    played.clear()
    resumed = play(new, folder=tmp_path)
    assert 0 < played[0] < 2000
    xr.testing.assert_allclose(resumed, play(new))
