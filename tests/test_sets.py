import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog, minimize, nnls

import olearn_jax as ol
from olearn_jax.sets import Ball, Box, Cone, HalfSpace, Polyhedron, Simplex, Subspace

SIGNS = list(itertools.product((-1, 1), repeat=3))
OCTAHEDRON = Polyhedron(SIGNS, np.ones(8))  # Four facets meet at each vertex.
CONE = Cone([[1, 0, 1], [0, 1, 1], [-1, 0, 1], [0, -1, 1], [0, 0, 2]])
SETS = {
    "box": Box([-1, 0, -np.inf], [1, 0.5, 0.25]),
    "simplex": Simplex(),
    "2-ball": Ball(0.5),
    "1-ball": Ball(1.5, p=1),
    "half-space": HalfSpace([1, -2, 0.5], -0.3),
    "subspace": Subspace([[1, 2, 0], [1, 1, 1]]),
    "polyhedron": OCTAHEDRON,
    "cone": CONE,
}
POINTS = 2 * np.random.default_rng(0).normal(size=(8, 3))


def metric(condition, size=3):
    axes = np.linalg.qr(np.random.default_rng(1).normal(size=(size, size)))[0]
    return (axes * np.geomspace(1, condition, size)) @ axes.T


def slsqp(domain, point, metric):
    return minimize(
        lambda x: ((x - point) @ metric @ (x - point) / 2, metric @ (x - point)),
        np.full(len(point), 0.1),
        jac=True,
        method="SLSQP",
        options={"ftol": 1e-15, "maxiter": 500},
        **domain.constraints(len(point)),
    ).x


def each(function, *arrays):
    """The results for each row, on the host, from one compilation if the function is jitted."""
    results = [function(*row) for row in zip(*arrays, strict=True)]
    return jax.tree.map(lambda *parts: np.array(parts), *results)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SETS.keys() - {"simplex"}))
def test_projections_in_a_metric_match_slsqp_and_survive_bad_conditioning(name, x64):
    domain = SETS[name]
    project_in = jax.jit(domain.project_in)
    for point in POINTS:
        expected = slsqp(domain, point, metric(10))
        np.testing.assert_allclose(project_in(point, metric(10)), expected, atol=1e-6)

        # Every point along inverse(metric) normal has the same projection.
        nearest, stiff = np.asarray(project_in(point, np.eye(3))), metric(1e6)
        moved = nearest + np.linalg.solve(stiff, point - nearest)
        np.testing.assert_allclose(project_in(moved, stiff), nearest, atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", sorted(SETS.keys() - {"cone"}))
def test_float32_projections_match_slsqp_and_stay_inside_from_afar(name):
    domain = SETS[name]
    project = jax.jit(domain.project)
    expected = [slsqp(domain, point, np.eye(3)) for point in POINTS]
    np.testing.assert_allclose(each(project, POINTS), expected, atol=1e-5)

    far = each(project, np.vstack([np.zeros(3), 1e20 * np.eye(3), 1e20 * POINTS, 1e5 + POINTS]))
    contains = jax.jit(domain.contains)
    assert far.dtype == np.float32 and each(contains, far).all()
    assert not each(contains, np.array([[2.0, 0, 0], [np.nan, 0, 0], [np.inf, 0, 0]])).any()


def test_gradients_at_zero_are_finite():
    def total(point):
        domains = Ball(), Ball(p=1), Simplex(), SETS["half-space"]
        return sum(domain.project(point).sum() for domain in domains) + Ball().support(point)

    chex.assert_tree_all_finite(jax.jit(jax.grad(total))(np.zeros(3)))


def test_worked_examples():
    @jax.jit
    def compute():
        return [
            (Simplex().project([0, 0.5, 1]), [0, 0.25, 0.75]),
            (Simplex().project([1e8, 1e8]), [0.5, 0.5]),
            (Simplex().project(1e5 + jnp.arange(65) / 2)[-3:], [0, 0.25, 0.75]),
            (Ball().project([1e20, 0]), [1, 0]),
            (Ball().project_in([1e20, 0], jnp.diag(jnp.array([1, 9]))), [1, 0]),
            (Ball(2, p=np.inf).project([3, -1]), [2, -1]),
            (Box(-1, 1).project(3), 1),
            (Box(0, np.inf).support([-1, 0]), 0),
            (Box(0, np.inf).support([1, 0]), np.inf),
            (Simplex().extreme_point([1, 3, 2]), [0, 1, 0]),
            (HalfSpace([0, 2], 6).support([0, 5]), 15),
            (HalfSpace([0, 2], 6).support([0, -5]), np.inf),
            (Subspace([[1, 1]]).support([1, -1]), 0),
            (Subspace([[1, 1]]).support([1, 0]), np.inf),
            (CONE.support([1, 0, -1]), 0),
            (CONE.support([1, 0, -0.9]), np.inf),
            (Box(0, [3, 4]).diameter(2), 5),
            (Ball(p=np.inf).diameter(9), 6),
            (Ball(p=1).diameter(9), 2),
            (Simplex().diameter(1), 0),
        ]

    for found, expected in compute():
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("p", [1, 1.5])
def test_a_ball_meets_the_conditions_for_optimality(p, x64):
    ball, dual = Ball(0.5, p), np.inf if p == 1 else 1 / (1 - 1 / p)

    def solve(point):
        nearest = ball.project(point)
        return nearest, ball.extreme_point(point), ball.support(point)

    nearest, extreme, support = each(jax.jit(solve), POINTS[1:])
    normals = POINTS[1:] - nearest
    np.testing.assert_allclose(np.linalg.norm([nearest, extreme], p, axis=2), 0.5)
    np.testing.assert_allclose((normals * nearest).sum(1), np.linalg.norm(normals, dual, 1) / 2)
    np.testing.assert_allclose(support, np.linalg.norm(POINTS[1:], dual, 1) / 2)
    np.testing.assert_allclose(support, (extreme * POINTS[1:]).sum(1))


def test_a_projection_in_a_metric_has_the_right_derivative(x64):
    def moved(step):
        return Ball().project_in(POINTS[2] + step, metric(10) + step * jnp.eye(3))

    values, slopes = each(jax.jit(lambda step: jax.jvp(moved, (step,), (1.0,))), [0.0, 1e-6, -1e-6])
    np.testing.assert_allclose(slopes[0], (values[1] - values[2]) / 2e-6, atol=1e-7)


def test_a_large_simplex_matches_non_negative_least_squares(x64):
    matrix, points = metric(1e6, 36), np.random.default_rng(2).normal(size=(5, 36)) / 20
    found = jax.jit(jax.vmap(Simplex().project_in, (0, None)))(points, matrix)
    for point, nearest in zip(points, np.asarray(found), strict=True):
        # On the simplex, x - point is linear in x, and the least-squares scale divides out.
        system = np.vstack([np.linalg.cholesky(matrix).T @ (np.eye(36) - point[:, None]), [1] * 36])
        masses = nnls(system, np.eye(37)[-1], maxiter=1000)[0]
        np.testing.assert_allclose(nearest, masses / masses.sum(), atol=1e-9)


@pytest.mark.slow
def test_a_traced_polyhedron_matches_linear_programming(x64):
    normals, offsets = np.random.default_rng(3).normal(size=(5, 3)), np.linspace(-0.2, 1, 5)
    directions = np.vstack([POINTS, normals, normals[1:] + normals[:-1], np.zeros(3)])
    support = jax.jit(Polyhedron.support)
    programs = [linprog(-d, normals, offsets, bounds=(None, None)) for d in directions]
    expected = [-program.fun if program.success else np.inf for program in programs]
    domain = Polyhedron(normals, offsets)
    np.testing.assert_allclose([support(domain, d) for d in directions], expected, atol=1e-9)
    assert np.isinf(expected).any() and domain.is_bounded is False
    assert OCTAHEDRON.is_bounded is True
    np.testing.assert_allclose(jax.jit(lambda domain: domain.diameter(3))(OCTAHEDRON), 2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Ball(p=0.5), "p must be"),
        (lambda: Ball(-1), "radius"),
        (lambda: Box(1, 0), "empty"),
        (lambda: Box([0, 0], [1, 1, 1]), "one length"),
        (lambda: Box([0], 1).project(np.zeros(2)), "1 coordinates, not 2"),
        (lambda: HalfSpace([0, 0], 1), "must not be 0"),
        (lambda: Subspace([[1, 2], [2, 4]]), "independent"),
        (lambda: Polyhedron([[1], [-1]], [0, -1e-12]), "empty"),
        (lambda: Polyhedron([[1], [-1]], [0]), "one offset"),
        (lambda: Cone([1, 2]), "matrix"),
        (lambda: CONE.diameter(2), "3 coordinates, not 2"),
        (lambda: Simplex().project(np.eye(2)), "vmap"),
        (lambda: Ball().project_in(np.zeros(2), np.eye(3)), "metric"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


class Floored(Simplex):
    """Three weights of at least 0.1."""

    def project(self, point):
        return 0.1 + 0.7 * Simplex().project((point - 0.1) / 0.7)

    def extreme_point(self, direction):
        return 0.1 + 0.7 * Simplex().extreme_point(direction)


def test_a_subclass_with_its_own_projection_is_another_set():
    corner, floored = np.array([1.0, 0, 0]), Floored()
    assert not floored.contains(corner)
    chex.assert_trees_all_close(floored.support(corner), 0.8)
    nearest = floored.project_in(2 * corner, metric(10))
    chex.assert_trees_all_close(nearest, np.array([0.8, 0.1, 0.1]), atol=1e-5)
    with pytest.raises(ValueError, match=r"entropic regulariser needs .* not a Floored"):
        ol.MirrorDescent(floored, 0.1, regulariser="entropic")


@pytest.mark.parametrize("rule", [ol.GradientDescent, ol.OnlineNewtonStep])
def test_learners_stay_in_such_a_set_and_compete_with_its_points(rule):
    gradients = np.tile([0.5, 0, -0.5], (100, 1))
    result = ol.run(rule(Floored(), 0.5), gradients, record="actions")
    assert result.history["actions"].min() > 0.1 - 1e-9
    np.testing.assert_allclose(result.regret, result.loss + 35)
    assert result.surrogate_regret <= result.bound.value


def test_games_and_mixability_do_not_take_such_a_set_for_its_parent():
    with pytest.raises(TypeError, match="does not play weights"):
        ol.zero_sum(ol.GradientDescent(Floored(), 0.1), ol.Hedge(0.1), np.eye(3), rounds=5)
    with pytest.raises(ValueError, match="needs a list of exactly 3 outcomes"):
        ol.curvature.mixability(lambda a, x: ((a - x) ** 2).sum(), Simplex(), Floored(), size=3)


def test_a_shifted_set_may_call_its_parent():
    class Shifted:
        def project(self, point):
            return 3 + super().project(point - 3)

        def extreme_point(self, direction):
            return 3 + super().extreme_point(direction)

    class Disc(Shifted, Ball):
        def project_in(self, point, metric):
            return 3 + super().project_in(point - 3, metric)

    class Square(Shifted, Polyhedron):
        pass

    class Interval(Shifted, Box):
        pass

    point, skew = jnp.array([5.0, 3]), metric(5, 2)
    nearest = 3 + Ball().project_in(point - 3, skew)
    chex.assert_trees_all_close(Disc().project_in(point, skew), nearest)
    square = Square(np.r_[np.eye(2), -np.eye(2)], np.ones(4))
    chex.assert_trees_all_close(square.diameter(2), 8**0.5)
    found = ol.curvature.exp_concavity(lambda a, x: (a - x) ** 2, Box(0, 1), Interval(0, 1))
    chex.assert_trees_all_close(found.eta, 1 / 32, rtol=1e-3)


def test_formulas_stay_with_the_projection_that_they_were_written_for():
    class Named(Ball):
        pass

    class Outline(ol.sets.ConvexSet):
        def reach(self, like):
            return 7

    class Filled(Outline):
        def project(self, point):
            return point

    assert Named(2).reach(jnp.zeros(3)) == 2 and Filled().reach(jnp.zeros(3)) == 7
