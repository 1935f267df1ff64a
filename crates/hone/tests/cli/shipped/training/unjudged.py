import torch


def lookup(tokens, table):
    return torch.nn.functional.embedding(tokens, table, sparse=True)


def penalized(x):
    return x.tanh()
