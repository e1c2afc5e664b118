"""egg.Optimizer: its members, what it learns with its defaults, and its estimator."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import egg

# Weights of a layer with dense noise, and of one with noise of rank 1.
LAYERS = [(6, 20), (90, 50)]


def layer(shape, sigma=0.1, **options):
    random = np.random.default_rng(0)
    params = {"w": random.normal(0, 0.3, shape), "b": random.normal(0, 0.3, shape[0])}
    noise = "dense" if shape == LAYERS[0] else "low-rank"
    return egg.Optimizer(params, sigma=sigma, noise=noise, **options)


def minimise(cost, start, sigma, evaluations, **options):
    optimizer = egg.Optimizer({"w": start}, sigma=sigma, **options)
    while optimizer.steps * optimizer.population < evaluations:
        optimizer.tell(-cost(optimizer.ask()["w"]))
    return optimizer.params["w"]


def test_params_keep_their_names_shapes_types_and_values():
    random = np.random.default_rng(0)
    given = {
        "conv": random.normal(0, 1000, (3, 2, 4)).astype(np.float32)[:, :, ::2],
        "gain": np.array(1.5),
        "bytes": np.array([[-127, 0, 127]], np.int8),
    }
    optimizer = egg.Optimizer(given, sigma=2)
    for arrays in (optimizer.params, optimizer.ask()[-1]):
        assert type(arrays) is dict
        assert [(k, v.shape, v.dtype) for k, v in arrays.items()] == [
            (k, v.shape, v.dtype) for k, v in given.items()
        ]
    for name, array in optimizer.params.items():
        assert_allclose(array, given[name], atol=np.abs(given[name]).max() * 2.0**-22, rtol=0)


@pytest.mark.parametrize("shape", LAYERS)
def test_members_are_pairs_around_the_params_with_a_deviation_of_sigma(shape):
    optimizer = layer(shape, {"w": 0.02, "b": 3}, population=400)
    members = optimizer.ask()
    for name, sigma in (("w", 0.02), ("b", 3)):
        noise = members[name] - optimizer.params[name]
        assert_allclose(noise[::2], -noise[1::2], atol=1e-5)
        assert noise.std() == pytest.approx(sigma, rel=0.06)
        assert_array_equal(members[7][name], members[name][7])
        assert_array_equal(members[5:9][1:][name], members[name][6:9])


@pytest.mark.parametrize(("rows", "population", "rank"), [(128, 128, 128), (129, 128, 1)])
def test_the_population_and_the_noise_follow_from_the_size(rows, population, rank):
    members = egg.Optimizer({"w": np.zeros((rows, 128))}, sigma=1).ask()
    assert (len(members), np.linalg.matrix_rank(members[0]["w"])) == (population, rank)


def test_two_weights_have_many_different_members():
    members = egg.Optimizer({"w": np.zeros(2)}, sigma=1, population=200).ask()
    assert len(np.unique(members["w"], axis=0)) > 190


def test_members_outlive_their_step_and_their_optimiser():
    optimizer = layer((6, 20))
    members = optimizer.ask()
    before = members["w"]
    optimizer.tell(range(len(members)))
    del optimizer
    assert_array_equal(members["w"], before)


@pytest.mark.parametrize("shape", LAYERS)
@pytest.mark.parametrize("leading", [(10,), (10, 3), (1,), (1, 2, 30), (10, 0)])
def test_linear_is_each_members_own_product(shape, leading):
    members = layer(shape, population=14).ask()[3:13]
    x = np.random.default_rng(1).normal(size=(*leading, shape[1]))
    rows = np.broadcast_to(x, (10, *x.shape[1:]))
    expected = np.array([own @ m["w"].T + m["b"] for own, m in zip(rows, members, strict=True)])
    y = members.linear("w", x, bias="b")
    assert (y.shape, y.dtype) == (expected.shape, np.float64)
    tolerance = 1e-6 if shape == LAYERS[0] else 0.012
    assert np.linalg.norm(y - expected) <= tolerance * np.linalg.norm(expected)
    # The rounding is the same for both members of a pair, so their difference keeps its precision.
    if leading[0] == 1:
        assert_allclose(y[1] - y[2], expected[1] - expected[2], atol=1e-4)
    assert_array_equal(members.linear("w", rows.astype(np.float32).copy(), "b"), y)


def moved(shape, use):
    """How far a step moves each weight, where pairs read only the first half of the inputs."""
    optimizer = layer(shape)
    before, members = optimizer.params["w"], optimizer.ask()
    x = np.random.default_rng(2).normal(size=(len(members) // 2, shape[1])).repeat(2, axis=0)
    x[:, shape[1] // 2 :] = 0
    optimizer.tell(use(members, x)[:, 0])
    return optimizer.params["w"] - before


@pytest.mark.parametrize("shape", LAYERS)
def test_linear_gives_the_projected_estimator_unless_some_inputs_are_unknown(shape):
    def with_biases(members, x):
        return members.linear("w", x) + [member["b"] for member in members]

    def in_slices(members, x):
        return np.concatenate([part.linear("w", x[part.indices]) for part in members.split(3)])

    def also_written_out(members, x):
        return members.linear("w", x) + members[0]["w"][0, 0]

    def in_part(members, x):
        return np.concatenate([members[:4].linear("w", x[:4]), x[4:, :1].repeat(shape[0], 1)])

    def with_a_nan(members, x):
        x[0, 0] = np.nan
        return np.nan_to_num(members.linear("w", x))

    for use in (with_biases, in_slices):
        step = moved(shape, use)
        assert step[:, : shape[1] // 2].mean() != 0
        assert not step[:, shape[1] // 2 :].any()
    for use in (also_written_out, in_part, with_a_nan):
        step = moved(shape, use)
        assert np.isfinite(step).all()
        assert (step[:, shape[1] // 2 :] != 0).mean() > 0.4  # two pairs' signs may cancel


@pytest.mark.parametrize("shape", LAYERS)
@pytest.mark.parametrize("inputs", [1, 5])
def test_the_projected_step_follows_the_gradient_better_than_the_plain_one(shape, inputs):
    random = np.random.default_rng(3)
    # Each pair's inputs are much alike, which would mislead a sum of projections on each.
    x = random.normal(size=(1, inputs, shape[1])) + 2 * random.normal(size=shape[1])
    slope = random.normal(size=(inputs, shape[0]))
    gradient = slope.T @ x[0]

    def cosine(outputs):
        optimizer = layer(shape, {"w": 0.1, "b": 0}, population=gradient.size)
        before = optimizer.params["w"]
        signs = random.choice([-1, 1], (gradient.size // 2, 1, 1)).repeat(2, axis=0)
        optimizer.tell((signs * outputs(optimizer.ask(), signs * x) * slope).sum((1, 2)))
        step = optimizer.params["w"] - before
        return (step * gradient).sum() / np.linalg.norm(step) / np.linalg.norm(gradient)

    plain = cosine(lambda members, x: x @ members["w"].swapaxes(1, 2))
    projected = cosine(lambda members, x: members.linear("w", x))
    assert projected > plain + 0.1 > 0.5


def test_inputs_with_a_large_mean_do_not_stall_a_layer():
    random = np.random.default_rng(6)
    target = random.normal(size=(4, 30))
    optimizer = egg.Optimizer({"w": np.zeros((4, 30))}, sigma=0.1, population=64)
    for _ in range(600):
        x = random.normal(2, 1, (32, 30)).repeat(2, axis=0)
        optimizer.tell(-np.square(optimizer.ask().linear("w", x) - x @ target.T).sum(1))
    assert np.abs(optimizer.params["w"] - target).mean() < 0.1


def test_a_lazy_member_acts_as_a_dict():
    members = layer((6, 20)).ask()
    plain = members[1]
    members.linear("w", np.ones((1, 20)))
    ways = [dict, copy.copy, copy.deepcopy, lambda m: {**m}, lambda m: dict(m.items()), dict.copy]
    ways += [lambda m: m | {}, lambda m: {} | m, lambda m: dict(zip(m, m.values(), strict=True))]
    ways += [lambda m: {"w": m.get("w"), "b": m.pop("b")}, lambda m: pickle.loads(pickle.dumps(m))]
    for way in ways:
        np.testing.assert_equal(way(members[1]), plain)


def sphere(w):
    return np.square(w).sum(-1)


def rosenbrock(w):
    return 100 * sphere(w[..., 1:] - w[..., :-1] ** 2) + sphere(1 - w[..., :-1])


@pytest.mark.parametrize(
    ("cost", "start", "sigma", "evaluations", "goal"),
    [
        (sphere, np.ones(20), 0.1, 1000, 0.01),
        (sphere, np.ones(20) * 1e-9, 1e-10, 1000, 1e-20),
        (sphere, np.ones(20), 0.001, 2000, 0.01),
        (sphere, np.array([3.0, -2.0]), 0.1, 600, 1e-3),
        (rosenbrock, np.zeros(20), 0.02, 11_600, 10),
        (lambda w: sphere(w - 1000), np.zeros(5), 0.1, 5000, 0.1),
        # Flat for five sigmas around the start.
        (lambda w: np.minimum(np.abs(w - 2).sum(-1), 3), np.zeros(2), 0.1, 2000, 0.1),
    ],
)
def test_the_defaults_solve_it(cost, start, sigma, evaluations, goal):
    ends = [minimise(cost, start, sigma, evaluations, seed=seed) for seed in range(3)]
    assert np.median(cost(np.array(ends))) < goal


def test_failures_and_penalties_do_not_stall_it():
    random = np.random.default_rng(4)

    def cost(w):
        return sphere(w) + random.choice([0, 1e12, np.inf], len(w), p=[0.94, 0.03, 0.03])

    assert sphere(minimise(cost, np.ones(20), 0.1, 4000)) < 0.01


@pytest.mark.parametrize("penalty", [np.inf, 1e9])
def test_a_step_past_a_wall_is_undone(penalty):
    def cost(w):
        inside = np.maximum(w, 1e-9)
        return np.where((w > 0).all(-1), (inside - np.log(inside)).sum(-1), penalty)

    for seed in range(5):
        assert cost(minimise(cost, np.full(5, 20.0), 0.05, 4000, seed=seed)) < 5.01


def test_weight_decay_settles_short_of_the_optimum():
    ends = [
        minimise(lambda w: sphere(w - 10), np.zeros(20), 0.1, count, weight_decay=0.01)
        for count in (6000, 8000)
    ]
    assert 2 < ends[0].mean() < 8
    assert np.abs(ends[0] - ends[1]).mean() < 1


@pytest.mark.parametrize("sigma", [0.5, 1.5])
def test_int8_members_of_low_rank_are_those_that_linear_runs(sigma):
    w = np.arange(16, dtype=np.int8).reshape(4, 4)
    members = egg.Optimizer({"w": w}, sigma, noise="low-rank").ask()
    assert_array_equal(np.abs(members["w"] - w), sigma + 0.5)
    assert_array_equal(members.linear("w", np.ones((1, 4))), members["w"].sum(2))


def test_an_empty_slice_may_come_after_its_step():
    optimizer = egg.Optimizer({"w": np.zeros(3)}, sigma=1)
    for part in optimizer.ask().split(8)[::-1]:
        optimizer.tell(part["w"][:, 0], part)
    assert optimizer.steps == 1


@pytest.mark.parametrize("shape", LAYERS)
def test_a_step_may_be_pickled_between_two_products_or_scored_twice(shape):
    x = np.random.default_rng(7).normal(size=(2, 1, 6, shape[1]))

    def after(before_tell):
        optimizer = layer(shape)
        first = optimizer.ask().linear("w", x[0])
        optimizer = before_tell(optimizer)
        optimizer.tell((first + optimizer.ask().linear("w", x[1])).sum((1, 2)))
        return optimizer.weights_hash

    def repeating(optimizer):
        optimizer.ask().linear("w", x[0])
        return optimizer

    assert after(copy.deepcopy) == after(repeating) == after(lambda optimizer: optimizer)


def test_the_scale_of_the_fitness_does_not_matter():
    random = np.random.default_rng(5)
    scaled = minimise(lambda w: sphere(w) * 2.0 ** random.integers(-900, 900), np.ones(9), 0.1, 400)
    assert_array_equal(scaled, minimise(sphere, np.ones(9), 0.1, 400))


@pytest.mark.parametrize("value", [0, -np.inf])
def test_equal_fitness_moves_nothing(value):
    start = np.arange(5.0)
    assert_array_equal(minimise(lambda w: np.full(len(w), -value), start, 0.1, 400), start)


def test_int8_weights_stop_at_their_range():
    target = np.array([200, -200, 50, -3])
    found = minimise(lambda w: sphere(w - target), np.zeros(4, np.int8), 3, 4000)
    assert found.dtype == np.int8
    # The two that press on their limits keep adding noise to the others.
    assert_allclose(found, [127, -127, 50, -3], atol=8)


def test_a_fixed_rate_a_frozen_array_and_decay():
    params = {"w": np.zeros(400), "idle": np.ones(400), "frozen": np.float32([1e4, 1e-5, 0.123])}
    optimizer = egg.Optimizer(params, {"w": 0.1, "idle": 0.01, "frozen": 0}, lr=2, weight_decay=0.1)
    optimizer.tell(optimizer.ask()["w"].sum(1))
    # The first direction is 1/8 + 0.3 * 7/8 of the gradient estimate.
    assert optimizer.params["w"].std() == pytest.approx(2 * 0.1 * 0.3875, rel=0.15)
    assert optimizer.params["idle"].mean() == pytest.approx(1 - 2 * 0.1 * 0.3875, abs=0.002)
    for arrays in (optimizer.params, optimizer.ask()[3], copy.deepcopy(optimizer).params):
        assert_array_equal(arrays["frozen"], params["frozen"])
    assert optimizer.lr == 2


def regress(optimizer, members):
    random = np.random.default_rng(optimizer.steps)
    inputs = optimizer.params["w"].shape[1]
    x = random.integers(4, size=(optimizer.population // 2, 2, inputs)).repeat(2, axis=0) / 4
    return -np.abs(members.linear("w", x[members.indices], "b") - 1).max((1, 2))


def run(optimizer, until):
    while optimizer.steps < until:
        optimizer.tell(regress(optimizer, optimizer.ask()))
    return optimizer.weights_hash


@pytest.mark.parametrize("shape", LAYERS)
def test_a_pickle_resumes_exactly_from_any_point_of_a_step(shape):
    optimizer = layer(shape)
    run(optimizer, 5)
    between = pickle.dumps(optimizer)
    first, second = optimizer.ask().split(2)
    fitness = [regress(optimizer, part) for part in (first, second)]
    scored = pickle.dumps(optimizer)
    optimizer.tell(fitness[1], second)
    half_told = pickle.dumps(optimizer)
    optimizer.tell(fitness[0], first)
    assert optimizer.steps == 6
    expected = run(optimizer, 9)

    assert run(layer(shape), 9) == expected
    for saved in (between, scored, half_told):
        assert run(pickle.loads(saved), 9) == expected
    resumed = pickle.loads(scored)
    resumed.tell(np.concatenate(fitness))
    assert run(resumed, 9) == expected
    resumed = pickle.loads(half_told)
    assert resumed.untold == list(first.indices)
    resumed.tell(fitness[0], resumed.ask().split(2)[0])
    assert run(resumed, 9) == expected


def test_a_pickle_of_format_1_resumes():
    """It is `layer((6, 20))` after five steps."""
    optimizer = pickle.loads((Path(__file__).parents[1] / "data/optimizer-1.pickle").read_bytes())
    for _ in range(4):
        optimizer.tell(optimizer.ask().linear("w", np.arange(20.0)[None], "b")[:, 0])
    assert optimizer.weights_hash == "5cf06fb0046e16d8"


W = {"w": np.ones((2, 3))}


@pytest.mark.parametrize(
    ("kind", "cause", "params", "options"),
    [
        (TypeError, "dict of arrays", np.ones(3), {}),
        (ValueError, "no parameter", {}, {}),
        (TypeError, "'w' is a list", {"w": [1.0]}, {}),
        (TypeError, "'w' holds int64", {"w": np.arange(3)}, {}),
        (TypeError, "named 3", {3: np.ones(3)}, {}),
        (ValueError, "'w': it has no values", {"w": np.ones((0, 3))}, {}),
        (ValueError, "'w': value 1 is inf", {"w": np.array([0, 1e300])}, {}),
        (ValueError, "'w': value 0 is -128", {"w": np.array([-128], np.int8)}, {}),
        (ValueError, "'w': int8 members", {"w": np.ones(3, np.int8)}, {"sigma": 0.1}),
        (ValueError, "sigma is -1", W, {"sigma": -1}),
        (ValueError, "sigma is nan", W, {"sigma": {"w": np.nan}}),
        (ValueError, "sigma has the names", W, {"sigma": {"v": 1}}),
        (TypeError, "sigma is a str", W, {"sigma": "1"}),
        (ValueError, "population is 7", W, {"population": 7}),
        (ValueError, "population is 0", W, {"population": 0}),
        (TypeError, "seed is a float", W, {"seed": 1.5}),
        (ValueError, "noise is 'sign'", W, {"noise": "sign"}),
        (ValueError, "lr is 0", W, {"lr": 0}),
        (ValueError, "weight_decay is 2", W, {"weight_decay": 2}),
    ],
)
def test_a_wrong_option_is_named(kind, cause, params, options):
    with pytest.raises(kind, match=cause):
        egg.Optimizer(params, **{"sigma": 1} | options)


def test_a_refused_call_changes_nothing():
    optimizer = egg.Optimizer(W, sigma=1)
    old = optimizer.ask()
    optimizer.tell(range(8))
    with pytest.raises(ValueError, match="call `ask`"):
        optimizer.tell(range(8))
    members = optimizer.ask()
    optimizer.tell([1, 2], members[:2])
    before = pickle.dumps(optimizer)
    for kind, cause, call in [
        (ValueError, "7 fitnesses for 8", lambda: optimizer.tell(range(7))),
        (ValueError, "member 7 is NaN", lambda: optimizer.tell([0] * 7 + [np.nan])),
        (ValueError, "member 3 is .infinity", lambda: optimizer.tell([0, np.inf], members[2:4])),
        (ValueError, "told already", lambda: optimizer.tell([1, 2], members[1:3])),
        (ValueError, "another step", lambda: optimizer.tell([1, 2], old[2:4])),
        (ValueError, "shape", lambda: optimizer.tell(np.ones((8, 1)))),
        (TypeError, "real numbers", lambda: optimizer.tell([None] * 8)),
        (IndexError, "no member 8", lambda: members[8]),
        (KeyError, "no parameter 'v'", lambda: members.linear("v", np.ones((8, 3)))),
        (ValueError, r"8 x \.\.\. x 3", lambda: members.linear("w", np.ones((5, 3)))),
        (TypeError, "x holds int64", lambda: members.linear("w", np.ones((8, 3), int))),
        (ValueError, "bias must be a vector", lambda: members.linear("w", np.ones((8, 3)), "w")),
    ]:
        with pytest.raises(kind, match=cause):
            call()
        assert pickle.dumps(optimizer) == before
