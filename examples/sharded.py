"""RoPE on sequence shards, and RMSNorm over a sharded width.

torchrun --standalone --nproc-per-node 2 examples/sharded.py
"""

import mortar.torch
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor


def main() -> None:
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(0)
    x, weight = torch.randn(2, 8, 33, 64), torch.randn(64)  # batch, heads, tokens, width
    cos, sin = mortar.torch.Rope(64).tables(torch.arange(33))

    # Each rank turns its own tokens by its own slice of the tables. Nothing is sent.
    tables = [distribute_tensor(table, mesh, [Replicate()]) for table in (cos, sin)]
    by_token = distribute_tensor(x, mesh, [Shard(2)])
    turned = mortar.torch.rotary_position_embedding(by_token, *tables)
    assert torch.equal(turned.full_tensor(), mortar.torch.rotary_position_embedding(x, cos, sin))

    # The ranks exchange eight numbers per row.
    by_column = distribute_tensor(x, mesh, [Shard(3)])
    sharded_weight = distribute_tensor(weight, mesh, [Shard(0)]).requires_grad_()
    normed = mortar.torch.rms_norm(by_column, sharded_weight)
    normed.square().sum().backward()
    want = torch.nn.functional.rms_norm(x, (64,), weight.requires_grad_(), 1e-6)
    want.square().sum().backward()
    torch.testing.assert_close(normed.full_tensor(), want)
    assert isinstance(sharded_weight.grad, DTensor)
    torch.testing.assert_close(sharded_weight.grad.full_tensor(), weight.grad, rtol=1e-5, atol=0)

    if dist.get_rank() == 0:
        print(f"RoPE gave {turned.placements}, and RMSNorm gave {normed.placements}.")
        print("Every result agrees with one process.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
