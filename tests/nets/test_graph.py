import numpy as np
import pytest
import torch
from gymnasium.spaces import GraphInstance
from helpers import collect, full, learn, learner_and_collector, learner_and_segment, play, small, spaces_for, summary

import rlrun
from rlrun.envs.spaces import MASK, stack
from rlrun.errors import RunError
from rlrun.nets.policy import to_tensors

GNN = ["algo=ppo_gnn", "env.wrappers=[]"]


def outputs(policy, spaces, observations):
    batch = to_tensors(stack([spaces.encode(each, {}) for each in observations]), torch.device("cpu"))
    output = policy.network(batch, (), None, None, False)
    return output.dist_params[:, 0], output.value


def random_observation(env, size, random):
    links = random.integers(size, size=(2 * size, 2))
    if env == "Pointed":
        return GraphInstance(random.integers(2, size=size), random.random((2 * size, 1)), links)
    graph = GraphInstance(random.normal(size=(size, 129)), np.zeros(2 * size, int), links)
    return {"graph": graph, "goal": random.normal(size=129), "time_left": [0.5]}


def reordered(observation, order):
    if isinstance(observation, dict):
        return observation | {"graph": reordered(observation["graph"], order)}
    return GraphInstance(observation.nodes[order], observation.edges, np.argsort(order)[observation.edge_links])


@pytest.mark.parametrize("env", ["Pointed", "GraphCrawl-v0"])
def test_neither_node_order_nor_the_rest_of_the_batch_matters(env):
    learner, collector = learner_and_collector(env, *GNN)
    torch.nn.init.normal_(learner.policy.network.policy_output.weight)
    random, order = np.random.default_rng(0), np.array([2, 0, 3, 1])
    observation, larger = (random_observation(env, size, random) for size in (4, 6))
    logits, value = outputs(learner.policy, collector.spaces, [observation])
    in_batch, values = outputs(learner.policy, collector.spaces, [larger, reordered(observation, order)])
    torch.testing.assert_close(in_batch[1, :4], logits[0, order])
    torch.testing.assert_close(values[1], value[0])
    assert logits.std() > 0.01 and in_batch[1, 4:].exp().sum() == 0


@pytest.mark.parametrize("rounds", [0, 1, 2])
def test_each_round_carries_a_nodes_features_one_link_forwards(rounds):
    learner, collector = learner_and_collector("GraphCrawl-v0", *GNN, f"algo.net.graph.rounds={rounds}")
    chain = GraphInstance(np.ones((5, 129)), np.zeros(4, int), np.array([[0, 1], [1, 2], [2, 3], [3, 4]]))
    arrays = collector.spaces.encode({"graph": chain, "goal": np.ones(129), "time_left": [1]}, {})
    batch = to_tensors(stack([arrays]), torch.device("cpu"))
    before = learner.policy.network.graphs[0](batch)[1]
    batch["observation.graph.nodes"][0, 1] = -1
    changed = (learner.policy.network.graphs[0](batch)[1] != before).any(1)
    assert changed.nonzero().flatten().tolist() == list(range(1, 2 + rounds))


def test_the_value_is_three_quarters_of_the_highest_nodes_and_a_quarter_of_the_mean():
    learner, collector = learner_and_collector("Pointed", *GNN)
    learner.policy.network.value_output.forward = lambda hidden: torch.tensor([[-1.0], [-2.0], [-9.0], [4.0], [0.0]])
    observations = [random_observation("Pointed", size, np.random.default_rng(0)) for size in (3, 2)]
    assert outputs(learner.policy, collector.spaces, observations)[1].tolist() == [-1.75, 3.5]


@pytest.mark.parametrize(("env", "node_actions"), [full("Pointed", True), ("Unlinked", False)])
@pytest.mark.full
def test_graphs_of_changing_size_are_learned_from(env, node_actions):
    assert spaces_for(env, *GNN).node_actions == node_actions
    run = learn("ppo_gnn", env, *GNN)
    assert summary(run)["eval_return"] == play(rlrun.load(run))[0] == 1


def test_a_graph_that_the_settings_can_not_serve_is_explained(cli):
    outcome = cli(*small("Unlinked", *GNN, "algo.net.graph.node_actions=true"))
    assert outcome.status == 1 and "3 nodes, but there are only 2 actions" in outcome.err
    assert "Actions come from the pooled graph" in cli(*small("Unlinked", *GNN, "steps=1")).err
    _, collector = learner_and_collector("Pointed", *GNN)
    collector.observation["action_mask"][0] = [0, 0, 0, 0, 0, 1]
    collector.observation["observation.is_node"][0, 2:] = collector.observation["observation.is_link"][0] = False
    with pytest.raises(RunError, match="allows an action that has no node"):
        collect(collector, 1)
    with pytest.raises(RunError, match="has 2 nodes, but its edge_links run from 0 to 2"):
        spaces_for("Pointed", *GNN).encode(GraphInstance(np.ones(2, int), np.ones((1, 1)), np.array([[0, 2]])), {})


def test_a_nodes_cosine_with_the_goal_is_added_to_its_logit():
    learner, segment = learner_and_segment("GraphCrawl-v0", *GNN, steps=1)
    network, observation = learner.policy.network, {name: each[0] for name, each in segment.observation.items()}
    network.policy_output.weight.data.zero_()
    network.similarity_weight.data.fill_(0.02)
    allowed = observation[MASK][0].nonzero()[:, 0]
    cosines = torch.cosine_similarity(
        observation["observation.graph.nodes"][0, allowed], observation["observation.goal"]
    )
    log_probabilities = network(observation, (), None, None, False).dist_params[0, 0, allowed]
    torch.testing.assert_close(log_probabilities, (2 * cosines).log_softmax(0))
