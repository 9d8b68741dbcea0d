import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from rlrun.envs.catalog import identify
from rlrun.errors import UsageError
from rlrun.tasks.crawl.edge_list import read_links
from rlrun.tasks.crawl.env import GraphCrawl
from rlrun.tasks.crawl.graph import LinkGraph
from rlrun.tasks.crawl.words import word_features

BASELINES = Path(__file__).parents[2] / "scripts" / "crawl-baselines"
# Only `start` and `finish` are 3 links apart. `aside` leads nowhere.
PATH = "start,aside\nstart,near\nnear,start\nnear,far\nfar,finish\n"
START, ASIDE, NEAR, FAR = range(4)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="links.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def env(saved):
    env = GraphCrawl(saved(PATH), distance=3)
    env.reset(seed=0)
    return env


def pairs_of(env, episodes):
    pairs = set()
    for seed in range(episodes):
        env.reset(seed=seed)
        pairs.add((env.pages[0], env.goal))
    return pairs


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_has_no_complaint():
    check_env(gym.make("GraphCrawl-v0").unwrapped)


def test_the_catalog_knows_the_env_and_its_family():
    name = identify("GraphCrawl")
    assert (name.id, name.family) == ("GraphCrawl-v0", "graph")


@pytest.mark.parametrize(
    ("actions", "rewards", "is_success"),
    [
        ([NEAR, FAR], [-1, 4], True),  # 6 - d in all
        ([ASIDE, NEAR, FAR], [-1, -1, 3], True),
        ([START] * 8 + [NEAR, FAR], [-1] * 9 + [-4], True),
        ([START] * 10, [-1] * 9 + [-6], False),
    ],
)
def test_rewards_count_the_steps_beyond_the_shortest_path(env, actions, rewards, is_success):
    _, given, terminated, truncated, infos = zip(*map(env.step, actions), strict=True)
    assert list(given) == rewards
    assert terminated == (False,) * (len(actions) - 1) + (True,) and not any(truncated)
    assert infos[-1]["is_success"] is is_success


def test_expanding_a_page_adds_its_links_and_keeps_the_nodes_in_place(env):
    before, info = env.reset(seed=0)
    assert before["graph"].edge_links.tolist() == [[START, ASIDE], [START, NEAR]]
    assert info["action_mask"].tolist() == [0, 1, 1, 0, 0]
    after, *_, info = env.step(NEAR)
    assert after["graph"].edge_links.tolist() == [[START, ASIDE], [START, NEAR], [NEAR, FAR], [NEAR, START]]
    assert info["action_mask"].tolist() == [0, 1, 0, 1, 0]
    assert after["graph"].nodes[:, -1].tolist() == [1, 0, 1, 0]
    assert np.array_equal(after["graph"].nodes[:3, :-1], before["graph"].nodes[:, :-1])
    assert (before["time_left"][0], after["time_left"][0]) == pytest.approx((1, 0.9))
    last = env.step(FAR)[0]
    assert np.array_equal(last["graph"].nodes[-1], before["goal"])


@pytest.mark.parametrize("action", [START, FAR, -1])
def test_a_forbidden_action_wastes_the_step(env, action):
    before, _ = env.reset(seed=0)
    after, reward, *_ = env.step(action)
    assert reward == -1 and data_equivalence(before["graph"], after["graph"], exact=True)


def test_every_observation_fits_the_spaces_and_leaves_something_to_do():
    env = GraphCrawl()
    for seed in range(10):
        env.action_space.seed(seed)
        observation, info = env.reset(seed=seed)
        while "is_success" not in info:
            assert info["action_mask"].any()
            observation, *_, info = env.step(env.action_space.sample(info["action_mask"]))
        assert observation in env.observation_space and len(observation["graph"].nodes) <= env.action_space.n


def test_the_seed_and_the_actions_determine_an_episode():
    def episode(env, seed):
        return [env.reset(seed=seed), *map(env.step, [1, 2, 3])]

    used = GraphCrawl()
    assert not data_equivalence(episode(used, 1)[0], episode(used, 2)[0])
    assert all(map(data_equivalence, episode(used, 3), episode(GraphCrawl(), 3)))


def test_training_never_shows_a_test_pair_in_either_direction():
    env = GraphCrawl()
    train, test = pairs_of(env, 1000), pairs_of(GraphCrawl(split="test"), 1000)
    assert len(train) > 500 and len(test) > 150
    assert not train & (test | {(goal, start) for start, goal in test})
    assert {env.graph.distances_from(start)[goal] for start, goal in train | test} == {6, 7, 8}


def test_the_graph_seed_chooses_among_graphs_of_one_size():
    graphs = [GraphCrawl(graph_seed=seed).graph for seed in range(3)]
    assert len({tuple(graph.titles) for graph in graphs}) == 3
    assert all(len(graph) == 64 and 4 < graph.out_degrees.mean() < 5 for graph in graphs)


def test_words_are_weighted_by_count_and_rarity():
    # The bags are {red: 2, fox: 1, hen: 1} and {red: 1, hen: 1}. Of 2 pages, a word on both weighs ln 2, on one ln 3.
    fox, hen = word_features(LinkGraph([("Red_fox", "red hen")]), 1024)
    assert sorted(abs(fox[fox != 0])) == pytest.approx([0.3649, 0.5783, 0.7297], abs=1e-4)
    assert fox @ hen == pytest.approx(0.7740, abs=1e-4)


def test_words_lead_to_held_out_goals_and_chance_does_not():
    command = [sys.executable, BASELINES, "--episodes", "100"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    random, greedy, shortest = (float(line.split()[-2].rstrip("%")) for line in lines[1:])
    assert random < 15 and greedy >= 90 and shortest == 100


def test_features_and_pairs_are_the_same_in_every_process():
    def first_goal(hash_seed):
        code = "from rlrun.tasks.crawl.env import GraphCrawl; print(GraphCrawl().reset(seed=0)[0]['goal'])"
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": hash_seed})

    assert first_goal("1") == first_goal("2")


def test_a_step_needs_no_more_memory_in_a_large_graph(saved):
    def cost(pages):
        links = "".join(f"{page},{(7 * page + link) % pages}\n" for page in range(pages) for link in (1, 2))
        env = GraphCrawl(saved(links, f"{pages}.csv"), distance=4, word_width=8)
        env.reset(seed=0)
        tracemalloc.start()
        env.step(1)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return env.action_space.n, peak_bytes

    (small_actions, small_bytes), (large_actions, large_bytes) = cost(100), cost(10_000)
    assert small_actions == large_actions == 1 + 11 * 2
    assert large_bytes < small_bytes + 2000  # One byte for each page would be 10,000.


def test_envs_share_a_graph_until_its_file_changes(saved):
    path = saved(PATH)
    first = GraphCrawl(path, distance=3)
    assert GraphCrawl(str(path), distance=3, word_width=8).graph is first.graph
    saved(PATH + "start,extra\n")
    assert "extra" in GraphCrawl(path, distance=3).graph.titles


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, r"no pages 6 to 8 links apart.\n.* 3 apart: try 'env.kwargs.distance=\[2,3\]'"),
        ({"distance": 3, "split": "test"}, "no pages 3 links apart in the test split"),
        *(({"distance": each}, "distance must be") for each in (1, 12, [4, 3], [], [2, 3, 4], "3", 2.5)),
        ({"split": "eval"}, "split must be train or test"),
        ({"word_width": 0}, "word_width must be"),
        ({"graph_seed": -1}, "graph_seed must be"),
        ({"graph": "absent.csv"}, "can't read absent.csv"),
    ],
)
def test_bad_arguments_are_refused_with_the_way_out(saved, arguments, message):
    with pytest.raises(UsageError, match=message):
        GraphCrawl(**{"graph": saved(PATH)} | arguments)


@pytest.mark.parametrize(
    "content",
    [
        "Café\tParis, Texas\nParis, Texas\t1984",
        "Café;Paris, Texas\r\nParis, Texas;1984\r\n",
        '"Café" , "Paris, Texas"\r"Paris, Texas", 1984,\r,,\r',
        "# links\n\n%43af%C3%A9\tParis%2C%20Texas\n  # more\nParis%2C%20Texas\t1984\n",
        "Cafe\u0301;Paris, Texas;0,5\nParis, Texas;1984;2\n",
        "\ufeffFrom;To\nCafé;Paris, Texas\nParis, Texas;1984\n",
        "Seite;Verweis\nCafé;Paris, Texas\nParis, Texas;1984\n",
        "My links\nid;target;source\n1;Paris, Texas;Café\n2;1984;Paris, Texas\n",
        "Café\tParis, Texas\r\nParis, Texas\t1984\r\n".encode("utf-16"),
    ],
)
def test_an_edge_list_is_read_as_people_save_it(saved, content):
    assert read_links(saved(content)) == [("Café", "Paris, Texas"), ("Paris, Texas", "1984")]


@pytest.mark.parametrize(
    ("content", "links", "warning"),
    [
        ("x,y\na,b\nb,c\n", 2, "line 1: taking 'x' and 'y' for a header"),
        ("# links\nFrom,To\nTo,b\n", 1, "line 2: taking 'From' and 'To' for a header"),
        ("source,target\nx,y\na,b\nb,c\n", 3, None),
        ("x,a\na,b\nb,c\n", 3, None),
    ],
)
def test_a_first_line_that_could_be_a_link_is_never_dropped_unannounced(saved, caplog, content, links, warning):
    assert len(read_links(saved(content))) == links
    assert warning in caplog.text if warning else not caplog.text


def test_quotes_and_percent_signs_may_be_part_of_a_title(saved):
    assert read_links(saved('"Heroes" (song)\t100%beef\n')) == [('"Heroes" (song)', "100%beef")]


@pytest.mark.parametrize("line", [b"lonely", b",b", b"b,Paris, Texas", b'b,"open', b"b,caf\xe9", b"b,\0"])
def test_a_bad_line_is_named(saved, line):
    with pytest.raises(UsageError, match=r"links\.csv, line 4: "):
        read_links(saved(b"# links\r\na,b\r\n\r\n" + line + b"\r\nb,c\r\n"))


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "source,target\n"])
def test_a_file_without_links_is_refused(saved, content):
    with pytest.raises(UsageError, match="holds no links"):
        read_links(saved(content))
