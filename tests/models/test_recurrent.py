import torch

from stgraph_kd.models.recurrent import BidirectionalLSTM
from stgraph_kd.nn import DenseAdaptiveAdjacency
from stgraph_kd.training.muon import BatchedMuon


def test_the_quick_forms_of_a_step_compute_what_the_plain_ones_do(monkeypatch):
    torch.manual_seed(0)
    x = torch.randn(3, 9, 6)
    lstm = BidirectionalLSTM(6, 4)
    joined = lstm(x, torch.tensor([9, 5, 1]))
    # Without oneDNN, the two directions run one after the other.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    apart = lstm(x, torch.tensor([9, 5, 1]))
    torch.testing.assert_close(joined, apart)
    gradients = [torch.autograd.grad(y.square().sum(), lstm.parameters()) for y in (joined, apart)]
    torch.testing.assert_close(*gradients)

    layer = DenseAdaptiveAdjacency(6)
    for nodes in range(1, 9):
        differences = (x[:, :nodes, None] - x[:, None, :nodes]).abs()
        torch.testing.assert_close(layer.scores(x[:, :nodes]), differences @ layer.weight / 6**0.5)

    pairs = [[torch.zeros(shape, requires_grad=True) for _ in "ab"] for shape in ((9, 4), (3, 12))]
    optimisers = [
        kind([pair[side] for pair in pairs], lr=0.1, adjust_lr_fn="match_rms_adamw")
        for side, kind in enumerate((BatchedMuon, torch.optim.Muon))
    ]
    for _ in range(3):
        for ours, torchs in pairs:
            ours.grad = torch.randn_like(ours)
            torchs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for ours, torchs in pairs:  # Torch's iterations are in bfloat16.
        assert (ours - torchs).norm() < 0.05 * torchs.norm()
