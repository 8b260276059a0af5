"""Graphs of every arrangement. `python tests/graph_gallery.py DIR [NAME[:VIEW] …]` draws them."""

import sys

import numpy as np

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn

GRAPHS = {}


def graph(make):
    GRAPHS[make.__name__] = make
    return make


def data(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def ids(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 5, shape)


def weight(name, *shape):
    return tr.Tensor(data(*shape, seed=len(name) + sum(shape)) / 2, requires_grad=True, name=name)


class CharModel(nn.Module):
    def __init__(self, cell, **options):
        self.embedding = nn.Embedding(5, 4, rng=0)
        self.rnn = nn.Recurrent(cell, 4, 6, rng=1, **options)
        self.head = nn.Linear(self.rnn.output_size, 5, rng=2)

    def forward(self, tokens, lengths=None):
        return self.head(self.rnn(self.embedding(tokens), lengths=lengths)[0])


def char_loss(cell, steps=3, **options):
    return nn.cross_entropy(
        CharModel(cell, **options)(ids(steps)), ids(steps, seed=1), reduction="sum"
    )


@graph
def scalar():
    x = tr.Tensor(3.0, requires_grad=True, name="x")
    u = (2 * x).named("u")
    return (u * u + u).named("L")


@graph
def recurrence(cut_after=None):
    w, h = tr.Tensor(0.5, True, name="w"), tr.Tensor(1.0, True)
    for t in tr.steps(range(3)):
        h = (w * h + 1).named("h")
        h = h.detach() if t == cut_after else h
    return h


@graph
def recurrence_cut():
    return recurrence(cut_after=0)


@graph
def rnn(steps=4):
    cell, W_hy, c = nn.RNNCell(5, 6, rng=0), weight("W_hy", 6, 5), weight("c", 5)
    h, L = None, 0
    for t in tr.steps(range(steps)):
        _, h = cell(tr.Tensor(np.eye(5, dtype=np.float32)[t % 5], name="x"), h)
        L = L + nn.cross_entropy((h @ W_hy + c).named("y"), (t + 1) % 5).named("L")
    return L


@graph
def lstm(steps=2):
    return char_loss(nn.LSTMCell, steps)


@graph
def gru():
    return char_loss(nn.GRUCell, 2)


@graph
def gru_reset_after():
    return char_loss(nn.GRUCell, 2, reset_after=True)


@graph
def stacked():
    return char_loss(nn.RNNCell, 4, num_layers=2, dropout=0.2)


@graph
def bidirectional():
    return char_loss(nn.RNNCell, 4, bidirectional=True)


@graph
def deep_bidirectional_lstm():
    return char_loss(nn.LSTMCell, 5, num_layers=2, bidirectional=True)


@graph
def long_lstm():
    return char_loss(nn.LSTMCell, 40)


@graph
def ragged():
    logits = CharModel(nn.LSTMCell)(ids(2, 3), lengths=[3, 1])
    mask = np.arange(3) < np.array([[3], [1]])
    return nn.cross_entropy(logits, ids(2, 3), mask)


@graph
def flattened_head():
    hs, _ = nn.GRU(3, 4, rng=0)(data(2, 5, 3))
    return nn.mse(nn.Linear(4, 1, rng=0)(hs.reshape(-1, 4)), data(10, 1))


@graph
def outputs_only():
    return nn.RNN(3, 4, rng=0)(data(3, 3))[0]


@graph
def plain_loop():
    W_xh, W_hh, W_hy = weight("W_xh", 3, 4), weight("W_hh", 4, 4), weight("W_hy", 4, 2)
    h, losses = tr.Tensor(np.zeros(4)), []
    for x, target in zip(data(4, 3), data(4, 2), strict=True):
        h = tr.tanh(x @ W_xh + h @ W_hh)
        losses.append(((h @ W_hy - target) ** 2).sum())
    return sum(losses)


@graph
def plain_nameless_lstm():
    W, b = tr.Tensor(data(7, 16), True), tr.Tensor(data(16), True)
    h = c = tr.Tensor(np.zeros(4))
    for x in data(3, 3):
        z = tr.concatenate([h, x]) @ W + b
        c = tr.sigmoid(z[:4]) * c + tr.sigmoid(z[4:8]) * tr.tanh(z[8:12])
        h = tr.sigmoid(z[12:]) * tr.tanh(c)
    return (h**2).sum()


@graph
def plain_gates():
    """An LSTM as students write it: two matrices for each gate, and NumPy arrays for x and h₀."""
    W, U = ({k: weight(f"{name}_{k}", n, 4) for k in "figo"} for name, n in (("W", 3), ("U", 4)))
    h = c = np.zeros(4)
    for x in data(2, 3):
        f, i, o = (tr.sigmoid(x @ W[k] + h @ U[k]) for k in "fio")
        c = f * c + i * tr.tanh(x @ W["g"] + h @ U["g"])
        h = o * tr.tanh(c)
    return (h**2).sum()


@graph
def plain_stack():
    cells, head = [nn.GRUCell(3, 4, rng=0), nn.GRUCell(4, 4, rng=1)], nn.Linear(4, 5, rng=0)
    states, hs = [None, None], []
    for x in data(5, 3):
        for i, cell in enumerate(cells):
            x, states[i] = cell(x, states[i])
        hs.append(x)
    return sum(nn.cross_entropy(head(h), 1) for h in hs) / 5


@graph
def plain_both_ways(given=tr.Tensor):
    W, U, V, R = weight("W", 3, 4), weight("U", 4, 4), weight("V", 3, 4), weight("R", 4, 4)
    xs, ahead, back = given(data(4, 3)), [np.zeros(4)], [np.zeros(4)]
    for x in xs:
        h = tr.tanh(x @ W + ahead[-1] @ U)
        ahead.append(h)
    for x in xs[::-1]:
        h = tr.tanh(x @ V + back[0] @ R)
        back.insert(0, h)
    return sum((a * b).sum() for a, b in zip(ahead[1:], back[:-1], strict=True))


@graph
def both_ways_over_an_array():
    return plain_both_ways(np.asarray)


@graph
def reversed_by_slicing():
    xs, ahead, back = nn.Embedding(5, 3, rng=0)(range(4)), nn.RNN(3, 4, rng=0), nn.RNN(3, 4, rng=1)
    hs = tr.concatenate([ahead(xs)[0], back(xs[::-1])[0][::-1]], -1)
    return nn.cross_entropy(nn.Linear(8, 5, rng=0)(hs), ids(4))


@graph
def sentence_by_sentence():
    model = CharModel(nn.RNNCell)
    sentences = [ids(2 + i % 2, seed=i) for i in range(5)]
    return sum(nn.cross_entropy(model(words), words) for words in sentences)


@graph
def truncated():
    model, state, total = CharModel(nn.RNNCell), None, 0
    for chunk in ids(3, 2):
        hs, state = model.rnn(model.embedding(chunk), state)
        total = total + nn.cross_entropy(model.head(hs), chunk, reduction="sum")
        state = tr.detach(state)
    return total


@graph
def exploding():
    w, h = tr.Tensor(np.float32(1e15), True, name="w"), tr.Tensor(np.float32(1), True, name="h")
    with np.errstate(all="ignore"):
        for _ in tr.steps(range(4)):
            h = (w * h).named("h")
    return h


@graph
def many_to_one():
    model = models.SequenceClassifier(5, 2, 4, 6, nn.GRUCell, rng=0)
    return nn.cross_entropy(model(ids(1, 5)), [1])


@graph
def many_to_one_both_ways():
    model = models.SequenceClassifier(5, 2, 4, 6, nn.RNNCell, bidirectional=True, rng=0)
    return nn.cross_entropy(model(ids(2, 4), [4, 3]), [1, 0])


@graph
def one_to_many():
    model = models.Captioner(models.ImageEncoder(8, 8, 4, 4, 3, rng=0), 5, 6, rng=0)
    return nn.cross_entropy(model(data(1, 8, 8), ids(1, 5)), ids(1, 5))


@graph
def gap_filler():
    return nn.cross_entropy(models.GapFiller(5, 4, 6, rng=0)(ids(1, 5)), ids(1, 5))


@graph
def encoder_decoder():
    class Pair(nn.Module):
        def __init__(self):
            self.encoder, self.decoder = nn.RNN(3, 4, 2, rng=0), nn.RNN(3, 4, 2, rng=1)
            self.head = nn.Linear(4, 5, rng=0)

        def forward(self, source, target):
            return self.head(self.decoder(target, self.encoder(source)[1])[0])

    return nn.cross_entropy(Pair()(data(3, 3), data(3, 3)), ids(3))


def seq2seq(attention):
    model = models.Seq2Seq(5, 5, 4, 6, nn.GRUCell, start=0, end=1, attention=attention, rng=0)
    return nn.cross_entropy(model(ids(1, 4), ids(1, 3)), ids(1, 3))


@graph
def seq2seq_plain():
    return seq2seq("none")


@graph
def seq2seq_additive():
    return seq2seq("additive")


@graph
def seq2seq_dot():
    return seq2seq("dot")


@graph
def attention_in_the_loop():
    encoder, cell = nn.GRU(3, 4, rng=0), nn.RNNCell(7, 4, rng=0)
    attend, head = nn.AdditiveAttention(4, 4, rng=0), nn.Linear(4, 5, rng=0)
    memory, (h,) = encoder(data(1, 3, 3))
    loss = 0
    for x in tr.steps(data(3, 1, 3), "decoder"):
        _, h = cell(tr.concatenate([x, attend(h, memory)[0]], -1), h)
        loss = loss + nn.cross_entropy(head(h), [1])
    return loss


@graph
def mlp():
    first, second = nn.Linear(3, 4, rng=0), nn.Linear(4, 2, rng=0)
    return nn.mse(second(tr.relu(first(data(5, 3)))), data(5, 2))


@graph
def gradient_graph():
    x = tr.Tensor(0.7, True, name="x")
    return tr.grad(tr.tanh(x * x).named("y"), [x], create_graph=True)[0].named("dy/dx")


@graph
def gradient_of_a_loop():
    y = recurrence()
    return tr.grad(y, [y.inputs[0].inputs[0]], create_graph=True)[0]


@graph
def no_gradient():
    return tr.tanh(tr.Tensor([1.0, 2.0], name="a") * 2).sum()


@graph
def dot_attention():
    q, k, v = weight("q", 2, 4), weight("k", 3, 4), weight("v", 3, 4)
    return nn.attention(q, k, v)[0]


@graph
def multi_head():
    return nn.MultiHeadAttention(8, 2, rng=0)(tr.Tensor(data(3, 8), True, name="x"))[0]


@graph
def transformer_decoder():
    return nn.cross_entropy(models.TransformerDecoder(5, 8, 2, 1, rng=0)(ids(1, 4))[0], ids(1, 4))


@graph
def transformer():
    model = models.Transformer(5, 5, 8, 2, 1, rng=0, norm_first=False)
    return nn.cross_entropy(model(ids(1, 4), ids(1, 3)), ids(1, 3))


@graph
def transformer_xl():
    tokens = np.arange(9).reshape(1, 3, 3) % 5
    logits, _ = tr.unroll(models.TransformerXL(5, 8, 2, 2, 3, rng=0), tokens, axis=1)
    return nn.cross_entropy(logits, tokens)


class LayerNormLSTM(nn.LSTMCell):
    def __init__(self, input_size, hidden_size, **options):
        super().__init__(input_size, hidden_size, **options)
        self.norm, self.p = nn.LayerNorm(hidden_size), nn.Parameter(data(hidden_size))

    def forward(self, x, state):
        h, C = state
        hx = tr.concatenate([h, x], -1)
        f = tr.sigmoid(hx @ self.W_f + self.p * C + self.b_f).named("f")
        C = (f * C + (1 - f) * tr.tanh(self.norm(hx @ self.W_C))).named("C")
        o = tr.sigmoid(hx @ self.W_o + self.b_o).named("o")
        h = (o * tr.tanh(C)).named("h")
        return h, (h, C)


@graph
def peephole_layer_norm():
    return char_loss(LayerNormLSTM, 2)


class Coupled(nn.Module):
    """coRNN: a position and a velocity, like a row of damped oscillators."""

    def __init__(self, inputs, size, rng=None):
        self.V, self.W, self.U = (nn.Parameter(data(n, size) / 3) for n in (inputs, size, size))
        self.size = size

    def initial_state(self, x):
        return np.zeros(self.size, np.float32), np.zeros(self.size, np.float32)

    def forward(self, x, state):
        y, z = state
        force = tr.tanh(x @ self.V + y @ self.W + z @ self.U).named("a")
        z = (z + 0.1 * (force - y - z)).named("z")
        y = (y + 0.1 * z).named("p")
        return y, (y, z)


class Highway(nn.Module):
    """The SRU: gates that see only the input, and a path that skips the state."""

    def __init__(self, inputs, size, rng=None):
        self.forget, self.reset, self.value, self.skip = (
            nn.Linear(inputs, size, rng=i) for i in range(4)
        )

    def initial_state(self, x):
        return np.zeros(self.skip.b.shape, np.float32)

    def forward(self, x, c):
        f, r = tr.sigmoid(self.forget(x)).named("f"), tr.sigmoid(self.reset(x)).named("r")
        c = (f * c + (1 - f) * self.value(x)).named("c")
        return (r * tr.tanh(c) + (1 - r) * self.skip(x)).named("h"), c


class FastWeights(nn.Module):
    """Three states, one of them a matrix, and hardly a name among them."""

    def __init__(self, inputs, size, rng=None):
        self.mix, self.norm = nn.Linear(inputs + size, 3 * size, rng=0), nn.LayerNorm(size)
        self.size = size

    def initial_state(self, x):
        size = self.size
        return [np.zeros(shape, np.float32) for shape in (size, (size, size), size)]

    def forward(self, x, state):
        (h, memory, total), size = state, self.size
        q, k, v = self.mix(tr.concatenate([h, x])).reshape(3, size)
        memory = (0.9 * memory + tr.exp(k)[:, None] * v).named("A")
        total = 0.9 * total + tr.exp(k)
        h = self.norm(q @ memory / (1 + (q @ total) ** 2))
        return h, [h, memory, total]


@graph
def coupled():
    return char_loss(Coupled, 3)


@graph
def highway():
    return char_loss(Highway, 3)


@graph
def fast_weights():
    return char_loss(FastWeights, 2)


class Mogrifier(nn.Module):
    """The input and the state gate each other before another cell sees them."""

    def __init__(self, inputs, size, rng=None):
        self.Q, self.R = nn.Parameter(data(size, inputs)), nn.Parameter(data(inputs, size))
        self.cell = nn.RNNCell(inputs, size, rng=0)

    def initial_state(self, x):
        return self.cell.initial_state(x)

    def forward(self, x, h):
        x = 2 * tr.sigmoid(h @ self.Q) * x
        return self.cell(x, 2 * tr.sigmoid(x @ self.R) * h)


@graph
def mogrifier():
    return char_loss(Mogrifier, 3)


@graph
def antisymmetric():
    """A plain function as the cell, with a matrix that is made from a weight before the loop."""
    W, V, b = weight("W", 4, 4), weight("V", 3, 4), weight("b", 4)
    A = (W - W.T - 0.1 * np.eye(4)).named("A")

    def cell(x, h):
        h = h + 0.1 * tr.tanh(h @ A + x @ V + b)
        return h, h

    return nn.mse(tr.unroll(cell, data(4, 3), np.zeros(4))[0], data(4, 4))


class Tape(nn.Module):
    """A controller that reads and writes a memory by content, as a neural Turing machine does."""

    def __init__(self, inputs, size, rng=None):
        self.control, self.key = nn.Linear(inputs + size, size, rng=0), nn.Linear(size, size, rng=1)
        self.M = nn.Parameter(data(3, size))

    def initial_state(self, x):
        return {"read": np.zeros(self.M.shape[1], np.float32), "tape": self.M}

    def forward(self, x, state):
        h = tr.tanh(self.control(tr.concatenate([x, state["read"]]))).named("h")
        w = tr.softmax(state["tape"] @ self.key(h)).named("w")
        M = (state["tape"] * (1 - w[:, None]) + w[:, None] * h).named("M")
        return h, {"read": (w @ M).named("r"), "tape": M}


@graph
def tape():
    return char_loss(Tape, 3)


@graph
def own_outputs():
    """One to many, with each output as the next input."""
    cell, head = nn.RNNCell(2, 4, rng=0), nn.Linear(4, 2, rng=0)
    h = tr.tanh(nn.Linear(3, 4, rng=0)(tr.Tensor(data(3), name="image"))).named("h")
    y, ys = np.zeros(2, np.float32), []
    for _ in tr.steps(range(3)):
        _, h = cell(y, h)
        ys.append(y := head(h).named("y"))
    return nn.mse(tr.stack(ys), data(3, 2))


@graph
def skip_and_context():
    """Each step reads two steps back, and one vector that is the same for all."""
    U, V, W = weight("U", 4, 4), weight("V", 4, 4), weight("W", 3, 4)
    context = tr.tanh(data(3) @ W).named("c")
    hs = [tr.Tensor(data(4)), tr.Tensor(data(4, seed=1))]
    for _ in tr.steps(range(5)):
        hs.append(tr.tanh(hs[-1] @ U + hs[-2] @ V + context).named("h"))
    return hs[-1].sum()


@graph
def nested(marked=tr.steps):
    words, sentences, state = nn.GRUCell(3, 4, rng=0), nn.RNNCell(4, 4, rng=0), None
    for sentence in marked(data(3, 5, 3)):
        _, state = sentences(tr.unroll(words, sentence)[1], state)
    return state.sum()


@graph
def one_step():
    return char_loss(nn.LSTMCell, 1)


@graph
def hierarchical():
    model = models.HierarchicalAttention(5, 2, 4, 3, rng=0)
    return nn.cross_entropy(model([[[1, 2, 3], [4, 2, 1]]]).logits, [1])


@graph
def outer_product_memory():
    """Linear attention, with keys of unit length and a decay that softplus keeps positive."""
    W_k, W_v, w = weight("W_k", 3, 4), weight("W_v", 3, 4), weight("w", 4)
    S, ys = np.zeros((4, 4), np.float32), []
    for x in tr.steps(data(3, 3)):
        k = x @ W_k
        k, v = (k / tr.norm(k)).named("k"), tr.silu(x @ W_v).named("v")
        S = (tr.diag(tr.exp(-tr.softplus(w))) @ S + tr.einsum("i,j->ij", v, k)).named("S")
        ys.append(tr.einsum("ij,j->i", S, k).named("y"))
    return tr.logsumexp(tr.stack(ys))


@graph
def shift_register():
    """A state that moves along by one place, under a triangular weight and an ordered gate."""
    W, U = weight("W", 3, 4), weight("U", 4, 4)
    L, h = tr.tril(U, -1).named("A"), np.zeros(4, np.float32)
    for x in tr.steps(data(3, 3)):
        f = tr.cumsum(tr.softmax(x @ W)).named("f")
        h = tr.logaddexp(f * tr.roll(h, 1), tr.flip(h) @ L).named("h")
    return tr.log1p(tr.norm(tr.expm1(h)))


@graph
def mixed_after_the_loop():
    """The head treats each step apart. The running sum over time does not."""
    hs, _ = nn.RNN(3, 4, rng=0)(data(2, 3, 3))
    ys = tr.einsum("bth,hk->btk", tr.softplus(hs), weight("V", 4, 5)).named("y")
    totals = tr.cumsum(ys, axis=1).named("c")
    return tr.take_along_axis(totals, ids(2, 3, 1), -1).sum()


@graph
def flipped_both_ways():
    xs, ahead, back = nn.Embedding(5, 3, rng=0)(range(4)), nn.RNN(3, 4, rng=0), nn.RNN(3, 4, rng=1)
    hs = tr.concatenate([ahead(xs)[0], tr.flip(back(tr.flip(xs, 0))[0], 0)], -1)
    return nn.cross_entropy(nn.Linear(8, 5, rng=0)(hs), ids(4))


@graph
def convolutions():
    front = nn.Sequential(nn.Conv1d(3, 4, 3, padding="same", rng=0), tr.silu, nn.RMSNorm(4))
    return nn.mse(nn.RNN(4, 4, rng=0)(front(data(1, 3, 3)))[0], data(1, 3, 4))


@graph
def convolutional_cell():
    """A ConvRNN on 4×4 images."""
    mix, norm = nn.Conv2d(3, 2, 3, padding="same", rng=0), nn.RMSNorm(2)
    h = np.zeros((4, 4, 2), np.float32)
    for x in tr.steps(data(3, 4, 4, 1)):
        h = tr.tanh(norm(mix(tr.concatenate([h, x], -1)))).named("h")
    return h.sum()


if __name__ == "__main__":
    for case in sys.argv[2:] or GRAPHS:
        name, _, view = case.partition(":")
        tr.viz.draw(GRAPHS[name](), view or "auto").save(
            f"{sys.argv[1]}/{name}-{view or 'auto'}.png"
        )
