import random

import pytest

from fuzzing import TARGETS, is_accepted


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # Headers and directories are at the start and at the end.
        index = rng.choice([rng.randrange(len(data)), rng.randrange(32), -rng.randrange(500)])
        index %= len(data)
        flipped = bytes([data[index] ^ 1 << rng.randrange(8)])
        edit = rng.choice([flipped, rng.randbytes(1), b"\0", b"\xff" * 4, b"9"])
        data[index : index + rng.choice([len(edit)] * 6 + [0, 5])] = edit
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_corrupt_input_with_valid_checksums_raises_only_value_error(in_tmp_path, name):
    parse, get_seeds = TARGETS[name]
    rng, seeds = random.Random(0), list(get_seeds())
    for seed in seeds:
        parse(seed)
    accepted = [is_accepted(name, mutate_bytes(rng.choice(seeds), rng)) for _ in range(1500)]
    assert any(accepted) and not all(accepted)
