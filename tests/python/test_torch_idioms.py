"""What `nn.Module` and autograd offer gives the result of `nn.Embedding`, or a message."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torch.utils.checkpoint import checkpoint

import embank
from nets import IDS, TARGETS, WEIGHTS, Net, assert_same, table_in, train

pytestmark = pytest.mark.filterwarnings('error:table "')


@pytest.fixture
def net(client):
    return Net(table_in(client))


def rows_parameter(net, optimizer):
    return (
        net.words.weight
        if isinstance(net.words, nn.Embedding)
        else optimizer.param_groups[1]["params"][0]
    )


def plain(net, optimizer, step):
    net.loss(step).backward()


def through_the_optimizer(net, optimizer, step):
    rows_parameter(net, optimizer).requires_grad = step % 2 == 0
    assert net.words.weight.requires_grad == (step % 2 == 0)
    plain(net, optimizer, step)


def frozen_after_the_forward_pass(net, optimizer, step):
    rows_parameter(net, optimizer).requires_grad_(True)
    loss = net.loss(step)
    rows_parameter(net, optimizer).requires_grad_(step % 2 == 0)
    loss.backward()


def thawed_through_the_optimizer(net, optimizer, step):
    net.words.requires_grad_(False)
    assert not rows_parameter(net, optimizer).requires_grad
    rows_parameter(net, optimizer).requires_grad = step > 1
    plain(net, optimizer, step)


def through_a_parent(net, optimizer, step):
    nn.ModuleList([nn.Sequential(net.words)]).requires_grad_(step % 2 == 0)
    plain(net, optimizer, step)


def zeroed_through_a_parent(net, optimizer, step):
    net.loss(step + 1).backward()
    net.zero_grad()
    plain(net, optimizer, step)


def zeroed_through_the_dense_optimizer(net, optimizer, step):
    net.loss(step + 1).backward()
    getattr(optimizer, "dense", optimizer).zero_grad()
    plain(net, optimizer, step)


def beside_a_harmless_loop(net, optimizer, step):
    torch.ones(1).requires_grad_()
    plain(net, optimizer, step)
    for parameter in net.parameters():
        assert parameter.requires_grad
    if isinstance(net.words, nn.Embedding):
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)
    else:
        embank.torch.clip_grad_norm_(net, 0.1)


def twice_through_one_graph(net, optimizer, step):
    loss = net.loss(step)
    loss.backward(retain_graph=True)
    loss.backward()


def with_a_gradient_taken_aside(net, optimizer, step):
    loss = net.loss(step)
    torch.autograd.grad(loss, net.head.weight, retain_graph=True)
    loss.backward()


def with_a_gradient_penalty(net, optimizer, step):
    rows = net.words(IDS[step])
    (slope,) = torch.autograd.grad(net.head(rows.tanh()).sum(), rows, create_graph=True)
    slope.square().sum().backward()


def recomputed(net, optimizer, step):
    checkpoint(net.loss, step, use_reentrant=False).backward()


def recomputed_reentrantly(net, optimizer, step):
    one = torch.ones((), requires_grad=True)
    checkpoint(lambda factor: factor * net.loss(step), one, use_reentrant=True).backward()


def changed_in_place(net, optimizer, step):
    net.head(net.words(IDS[step]).mul_(2).relu_()).sum().backward()


def with_hooks(net, optimizer, step):
    def double_the_gradient(module, inputs, rows):
        rows.register_hook(lambda gradient: 2 * gradient)

    shift = net.words.register_forward_pre_hook(lambda _, inputs: (inputs[0] // 2,))
    with shift, net.words.register_forward_hook(double_the_gradient):
        plain(net, optimizer, step)


def with_evaluation_between(net, optimizer, step):
    loss = net.loss(step)
    with torch.inference_mode():
        net.eval().loss(step + 1)
    net.train()
    loss.backward()


def under_autocast(net, optimizer, step):
    with torch.autocast("cpu", torch.bfloat16):
        loss = net.loss(step)
    loss.backward()


def in_double_precision(net, optimizer, step):
    net.words.double()(IDS[step]).sin().sum().backward()
    net.words.float()


def clipped_by_value(net, optimizer, step):
    plain(net, optimizer, step)
    if isinstance(net.words, nn.Embedding):
        nn.utils.clip_grad_value_(net.parameters(), 0.01)
    else:
        embank.torch.clip_grad_value_(net, 0.01)


def counted_as_flops(net, optimizer, step):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False):
        plain(net, optimizer, step)


def in_data_parallel(net, optimizer, step):
    nn.DataParallel(net)(IDS[step : step + 4], TARGETS[:4])["loss"].backward()


def called_functionally(net, optimizer, step):
    head = {"head.bias": torch.ones(1)}
    torch.func.functional_call(net, head, (IDS[step : step + 4], TARGETS[:4]))["loss"].backward()


@pytest.mark.parametrize(
    "idiom",
    [
        through_the_optimizer,
        frozen_after_the_forward_pass,
        thawed_through_the_optimizer,
        through_a_parent,
        zeroed_through_a_parent,
        zeroed_through_the_dense_optimizer,
        beside_a_harmless_loop,
        twice_through_one_graph,
        with_a_gradient_taken_aside,
        with_a_gradient_penalty,
        recomputed,
        recomputed_reentrantly,
        changed_in_place,
        with_hooks,
        with_evaluation_between,
        under_autocast,
        in_double_precision,
        clipped_by_value,
        counted_as_flops,
        in_data_parallel,
        called_functionally,
    ],
)
def test_it_matches(net, idiom):
    nets = net, Net()
    for one in nets:
        optimizer = one.optimizer()
        for step in range(4):
            optimizer.zero_grad()
            idiom(one, optimizer, step)
            optimizer.step()
    assert_same(*(one.values() for one in nets))


def freeze_by_name(net):
    for name, parameter in net.named_parameters():
        parameter.requires_grad = not name.startswith("words")


def freeze_its_own(net):
    for parameter in net.words.parameters():
        parameter.requires_grad_(False)


def freeze_without_recursion(net):
    for parameter in net.words.parameters(recurse=False):
        parameter.requires_grad = False


def freeze_all_beside(net):
    net.head.weight.requires_grad = net.head.bias.requires_grad = False


@pytest.mark.parametrize(
    "freeze", [freeze_by_name, freeze_its_own, freeze_without_recursion, freeze_all_beside]
)
def test_a_freeze_that_cannot_reach_the_table_warns_unless_the_program_has_chosen(client, freeze):
    net, chosen = Net(table_in(client)), Net(table_in(client, name="chosen"))
    freeze(net)
    with pytest.warns(match='table "t": .*still being trained') as caught:
        train(net, net.optimizer(), 3)
    assert len(caught) == 1
    freeze(chosen)
    chosen.words.requires_grad_(True)
    train(chosen, chosen.optimizer(), 1)
    assert chosen.words.table.step == 1


def thaw_in_a_loop(net, optimizer):
    net.requires_grad_(False)
    for parameter in net.parameters():
        parameter.requires_grad = True
    net.loss().backward()


def discard_in_a_loop(net, optimizer):
    for _ in range(2):
        net.loss().backward()
        for parameter in net.parameters():
            parameter.grad = None


def clip_a_list(net, optimizer):
    net.loss().backward()
    nn.utils.clip_grad_norm_([one for one in net.parameters() if one.requires_grad], 0.1)


def step_the_dense_optimizer(net, optimizer):
    net.loss().backward()
    optimizer.dense.step()


def schedule_the_dense_optimizer(net, optimizer):
    schedule = torch.optim.lr_scheduler.StepLR(optimizer.dense, 1)
    train(net, optimizer, 1)
    schedule.step()
    net.loss().backward()


def reset_the_state(net, optimizer):
    train(net, optimizer, 1)
    optimizer.state = copy.copy(net.optimizer().state)
    net.loss().backward()


@pytest.mark.parametrize(
    ("idiom", "message"),
    [
        (thaw_in_a_loop, "still frozen"),
        (discard_in_a_loop, "sets .grad"),
        (clip_a_list, "leaves its gradient out"),
        (step_the_dense_optimizer, "does not train it"),
        (schedule_the_dense_optimizer, "the dense rate has changed"),
        (reset_the_state, "state on the shards is kept"),
    ],
)
def test_what_reaches_only_the_dense_parameters_warns(net, idiom, message):
    optimizer = net.optimizer()
    with pytest.warns(match=f'table "t": .*{message}'):
        idiom(net, optimizer)
        optimizer.step()


def test_training_goes_on_after_an_overflow_however_the_gradients_are_cleared(net):
    nets = net, Net()
    for one in nets:
        optimizer, scaler = one.optimizer(), torch.amp.GradScaler("cpu")
        for step in range(4):
            for parameter in one.parameters():
                parameter.grad = None
            scaler.scale(one.loss(step) * (torch.inf if step == 1 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert_same(*(one.values() for one in nets))


def test_distributed_checkpoint_takes_and_loads_the_state(net):
    from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

    state = get_model_state_dict(net)
    train(net, net.optimizer(), 1)
    with pytest.warns(match='table "t": the state is from step 0'):
        set_model_state_dict(net, state)


def test_a_frozen_copy_leaves_the_original_training(net):
    target = copy.deepcopy(net).requires_grad_(False)
    optimizer = net.optimizer(nn.ModuleList([net, target]))
    leaf = optimizer.param_groups[1]["params"][0]
    leaf.requires_grad = False
    leaf.requires_grad = True
    assert (net.words.weight.requires_grad, target.words.weight.requires_grad) == (True, False)


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
def test_clipping_the_parameters_alone_warns(net, clip):
    net.loss().backward()
    with pytest.warns(match=f'table "t": .* embank.torch.{clip.__name__}'):
        clip(net.parameters(), 1.0)


def test_with_two_optimizers_a_parents_zero_grad_keeps_the_gradient_and_warns(net):
    sparse = embank.torch.Optimizer(net)
    net.loss().backward()
    with pytest.warns(match='table "t": zero_grad'):
        net.zero_grad()
    sparse.step()
    net.zero_grad()
    assert net.words.table.step == 1


def test_a_backward_pass_to_the_parameters_alone_warns(net):
    optimizer = net.optimizer()
    net.loss().backward(inputs=list(net.parameters()))
    with pytest.warns(match='table "t": it was looked up, but no backward pass'):
        optimizer.step()


def test_an_averaged_model_warns(net):
    average = AveragedModel(net)
    with pytest.warns(match='table "t": its rows are not averaged'):
        average.update_parameters(net)


def test_an_average_of_local_copies_is_pytorchs(net):
    averages = []
    for one, local in ((net, embank.torch.to_local), (Net(), lambda model: model)):
        optimizer, average = one.optimizer(), AveragedModel(local(one))
        for step in range(4):
            train(one, optimizer, 1, step)
            average.update_parameters(local(one))
        averages.append(average.module.values())
    assert_same(*averages)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_warns_once_the_rows_have_moved_on(net, duplicate):
    best = duplicate(net)
    best.loss()
    train(net, net.optimizer(), 2)
    with pytest.warns(match='table "t": this module was copied or saved at step 0.* step 2'):
        best.loss()
    trained = duplicate(net)
    train(trained, embank.torch.Optimizer(trained), 2)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda net: nn.init.normal_(net.words.weight),
        lambda net: net.words.weight.data.zero_(),
        lambda net: net.words.weight.register_hook(print),
        lambda net: setattr(net.head, "weight", net.words.weight),
        lambda net: setattr(net.words, "weight", nn.Parameter(WEIGHTS)),
        lambda net: setattr(net.words, "max_norm", 1.0),
        lambda net: setattr(net.words, "scale_grad_by_freq", True),
        lambda net: nn.utils.parametrizations.weight_norm(net.words),
        lambda net: torch.vmap(net.words)(IDS),
        lambda net: torch.func.grad(lambda x: (net.words(IDS) * x).sum())(torch.ones(())),
        lambda net: torch.fx.symbolic_trace(net),
    ],
)
def test_what_needs_the_weight_itself_is_refused(net, attempt):
    with pytest.raises((AttributeError, KeyError, RuntimeError, TypeError, ValueError)):
        attempt(net)
    assert net.words.table[:].tolist() == WEIGHTS.tolist()


def test_a_state_from_another_step_warns(net):
    saved = safetensors.torch.save(net.state_dict())
    net.load_state_dict(safetensors.torch.load(saved))
    train(net, net.optimizer(), 2)
    with pytest.warns(match='table "t": the state is from step 0, but its rows are at 2'):
        net.load_state_dict(safetensors.torch.load(saved))


def test_a_state_counts_the_background_steps_before_it(net):
    train(net, embank.torch.Optimizer(net, background=True), 3)
    assert net.state_dict()["words.table_step"] == 3


def test_a_state_from_another_table_warns(client, net):
    state = net.state_dict()
    client.drop_table("t")
    for name in ("t", "other"):
        with pytest.warns(match=f'table "{name}": the state was saved with another table'):
            Net(table_in(client, name=name)).load_state_dict(state)


def test_a_state_loads_quietly_over_its_own_rows_on_another_cluster(client, net, tmp_path):
    train(net, net.optimizer(), 2)
    client.save(tmp_path / "rows")
    with embank.LocalCluster() as cluster, embank.connect(cluster.addresses) as other:
        other.restore(tmp_path / "rows")
        moved = Net(other.table("t"))
        moved.load_state_dict(net.state_dict())
        assert moved.loss() == net.loss()
    torch.save(moved.state_dict(), io.BytesIO())  # Its shards have gone.


def test_a_state_without_the_table_loads_strictly(net):
    state = {key: value for key, value in net.state_dict().items() if key.startswith("head")}
    assert not any(net.load_state_dict(state, strict=True))
