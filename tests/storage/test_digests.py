import hashlib
import io
import os
import random

import pytest

from levada_toolkit.objects.digests import HashedFile


@pytest.mark.parametrize("seed", range(12))
def test_the_digests_are_those_of_the_file_however_it_was_written(tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "staged"
    hashed = HashedFile(path, ("sha256", "md5"))
    with io.BufferedWriter(hashed) as file:
        for _ in range(8):
            data = bytearray(chance.randbytes(chance.choice([0, 10, 9000, 300_000])))
            file.write(data)
            data[:] = bytes(len(data))
            if seed % 3 and chance.random() < 0.3:
                move = file.seek if seed % 3 == 1 else file.truncate
                move(chance.randrange(file.tell() + 9))
    content = path.read_bytes()
    assert hashed.digests() == {n: hashlib.new(n, content).digest() for n in ("sha256", "md5")}


def test_what_is_written_through_the_descriptor_counts(tmp_path):
    with HashedFile(tmp_path / "staged", ("md5",)) as hashed:
        hashed.write(b"a")
        os.write(hashed.fileno(), b"b")
    assert hashed.digests() == {"md5": hashlib.md5(b"ab").digest()}
