"""PyTorch's tensors. Only the full run has PyTorch, and names this file."""
import pytest
import torch

import errand


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex64])
async def test_a_tensor_lands_in_a_tensor(start_toy, dtype):
    sent = (torch.rand(1024, 1025) * 2).floor().to(dtype)[1:]
    pool = torch.zeros_like(sent)
    actor = await start_toy(put=lambda value: value.read_into(pool), get=lambda: pool)
    assert (await actor.put(sent)).size == sent.nbytes
    back = torch.zeros_like(sent)
    await actor.get(_into={"value": list(back.chunk(3))})
    assert torch.equal(pool, sent) and torch.equal(back, sent)


def test_a_tensor_that_would_be_misread_is_refused(native):
    for tensor, message in [
        (torch.ones(3, 4).T, "not contiguous"), (torch.ones(1).expand(5), "not contiguous"),
        (torch.ones(3, requires_grad=True), "require gradient"), (torch.ones(3, dtype=torch.complex64).conj(), "conjugate"),
        (torch.ones(3, device="meta"), "DLPack"), (torch.ones(3).to_sparse(), "DLPack"),
    ]:
        with pytest.raises(errand.InvalidArgument, match=message):
            native.reverse(tensor)
