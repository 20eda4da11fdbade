"""What the kernels cannot do, torch's own operations do in their place."""

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from kshot_trainables.backbones.conv64 import conv_block
from tests.trainables.layers.comparing import assert_near, assert_same, everything, noise, plain, unsettled


def network():
    return unsettled(nn.Sequential(conv_block(3), conv_block(64), conv_block(64, pool=False)))


def loss(module, weights, images):
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    return func.functional_call(module, (weights, buffers), images).square().mean()


def with_other_weights(module, weights, images):
    doubled = {name: 2 * weight for name, weight in weights.items()}
    return torch.autograd.grad(loss(module, doubled, images), list(weights.values()))


def second_derivatives(module, weights, images):
    first = torch.autograd.grad(loss(module, weights, images), list(weights.values()), create_graph=True)
    return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), list(weights.values()))


def batched_gradients(module, weights, images):
    output = module(images)
    return torch.autograd.grad(output, list(weights.values()), noise(2, *output.shape), is_grads_batched=True)


def dual_numbers(module, weights, images):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(module(forward_ad.make_dual(images, noise(*images.shape, seed=1))))


def grad(module, weights, images):
    return func.grad(loss, argnums=1)(module, weights, images).values()


def gradient_of_each_image(module, weights, images):
    return func.vmap(func.grad(loss, argnums=1), (None, None, 0))(module.eval(), weights, images[:, None]).values()


def jacrev(module, weights, images):
    return [func.jacrev(lambda images: module.eval()(images).sum((1, 2, 3)))(images)]


def jvp(module, weights, images):
    return func.jvp(module.eval(), (images,), (noise(*images.shape, seed=1),))


def transform_of_something_else(module, weights, images):
    return [func.grad(lambda factor: factor * module.eval()(images).sum())(torch.tensor(1.0))]


def traced(module, weights, images):
    return [torch.export.export(module.eval(), (images,)).module()(images + 1)]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("use", [with_other_weights, second_derivatives, batched_gradients, dual_numbers, grad])
def test_derivatives_are_the_plain_networks(use, training):
    check(use, network().train(training))


@pytest.mark.parametrize("use", [gradient_of_each_image, jacrev, jvp, transform_of_something_else, traced])
def test_transforms_give_what_they_do_of_the_plain_network(use):
    check(use, network())


def check(use, module):
    images = noise(3, 3, 14, 12)
    ours, theirs = (use(each, dict(each.named_parameters()), images) for each in (module, plain(module)))
    assert_near(ours, theirs, 1e-4)


def test_second_derivatives_in_bf16_are_about_as_near_the_truth_as_torchs():
    def flat(module, images):
        return torch.cat(
            [each.flatten() for each in second_derivatives(module, dict(module.named_parameters()), images)]
        )

    images = noise(8, 3, 16, 16)
    truth = flat(plain(network()), images)
    with torch.autocast("cpu"):
        ours, theirs = (flat(module, images) for module in (network(), plain(network())))
    assert (ours - truth).norm() < 2 * (theirs - truth).norm()


def test_float64_keeps_its_digits():
    assert_same(network().double(), noise(3, 3, 12, 12).double(), 1e-12)


def test_the_meta_device_gives_shapes():
    assert network().to("meta")(torch.empty(5, 3, 21, 21, device="meta")).shape == (5, 64, 5, 5)


def test_a_counter_sees_the_operations():
    counts = []
    for module in (network(), plain(network())):
        with FlopCounterMode(display=False) as counter:
            everything(module, noise(2, 3, 12, 12))
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    ("place", "layer"),
    [
        (1, nn.GroupNorm(4, 64)),
        (1, nn.BatchNorm2d(64, momentum=None)),
        (1, nn.BatchNorm2d(64, track_running_stats=False)),
        (2, nn.MaxPool2d(3, 2)),
        (2, nn.AvgPool2d(2)),
        (3, nn.GELU()),
    ],
    ids=str,
)
def test_a_layer_that_is_swapped_in_is_the_one_that_runs(place, layer):
    block = unsettled(conv_block(3))
    block[place] = layer
    assert_same(block, noise(3, 3, 9, 9), 1e-5)


@pytest.mark.parametrize(("channels", "shape"), [(3, (2, 1, 8, 8)), (3, (2, 3, 1, 8)), (64, (2, 32, 8, 8))])
def test_maps_that_do_not_fit_get_torchs_error(channels, shape):
    with pytest.raises(RuntimeError, match=r"channels|too small"):
        conv_block(channels)(noise(*shape))


def test_an_empty_batch_gives_an_empty_one():
    assert network().eval()(noise(0, 3, 8, 8)).shape == (0, 64, 2, 2)
