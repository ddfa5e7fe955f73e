"""The fast path: the server collates, and there is no Dataset or DataLoader. See also train_own_dataset.py.

python make_data.py data
data-server run data/train.pt data/val.pt data/test.pt -- torchrun --nproc-per-node 2 train.py
data-server run data/train.pt data/val.pt data/test.pt -- python train.py --strategy ddp_spawn --devices 2
"""

from model import fit_and_test, options

from graphfeed import RemoteGraphDataset

if __name__ == "__main__":
    args = options(__doc__).parse_args()
    train = RemoteGraphDataset("train", args.batch_size, shuffle=True)
    val, test = (RemoteGraphDataset(name, args.batch_size) for name in ("val", "test"))
    features = train.info.fields["node_features"].shape[1]
    fit_and_test(args, train, val, test, features=features, events=train.info.num_samples)
