"""Writes made-up token sequences: python make_data.py FOLDER

The training set is pickled chunks, and the validation set is JSON Lines. Each language counts in its own stride.
"""

import argparse
import json
import pickle
import random
from pathlib import Path

VOCABULARY = 32
STRIDES = {"english": 1, "french": 3, "german": 5}
CHUNKS = 4


def make_sentence() -> dict:
    language = random.choice(list(STRIDES))
    first, length = random.randrange(VOCABULARY), random.randint(4, 24)
    tokens = [(first + at * STRIDES[language]) % VOCABULARY for at in range(length + 1)]
    return {"input_ids": tokens[:-1], "labels": tokens[1:], "language": language}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sentences", type=int, default=20_000, help="for training; validation gets a tenth")
    args = parser.parse_args()
    random.seed(0)
    args.folder.mkdir(parents=True, exist_ok=True)
    for chunk in range(CHUNKS):
        sentences = [make_sentence() for _ in range(chunk, args.sentences, CHUNKS)]
        (args.folder / f"train-{chunk}.pkl").write_bytes(pickle.dumps(sentences))
    lines = [json.dumps(make_sentence()) + "\n" for _ in range(args.sentences // 10)]
    (args.folder / "val.jsonl").write_text("".join(lines))
