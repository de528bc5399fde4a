"""The simulated GPU refuses what a real one does, and allows what it allows."""

import pytest
import torch

from tests.cuda.pretend import pretended_gpu


def test_devices_must_not_mix():
    with pretended_gpu() as gpu:
        host = torch.ones(3, 3)
        there, layer = host.to(gpu), torch.nn.Linear(3, 3).to(gpu)
        assert host.is_cpu and not there.is_cpu and layer(there).device == torch.device(gpu)
        assert (there[torch.tensor([0])] * torch.tensor(2.0)).cpu().numpy().sum() == 6
        assert (there + torch.ones(3, device=there.device)).cpu().equal(host * 2)
        for wrong in (lambda: there + host, lambda: layer(host), lambda: host[there.long()]):
            with pytest.raises(RuntimeError, match="the same device"):
                wrong()
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()
