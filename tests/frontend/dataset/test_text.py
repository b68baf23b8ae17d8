import numpy as np
import pytest

import mindspore
from mindspore import dataset
from mindspore.dataset import text, transforms
from mindspore.dataset.text import NormalizeForm, Vocab

VOCAB = Vocab.from_list(["un", "##aff", "##able", "cafe", ",", "我"], ["[UNK]", "[CLS]"])


@pytest.mark.parametrize(
    ("transform", "value", "expected"),
    [
        (text.WhitespaceTokenizer(), " a,\tb\u00a0c\x1cd\n", ["a,", "b", "c\x1cd"]),
        (text.WhitespaceTokenizer(), " ", [""]),
        (text.UnicodeCharTokenizer(), "é 我", ["é", " ", "我"]),
        (text.RegexTokenizer(r"\s+|,", ","), "a  b,,c", ["a", "b", ",", ",", "c"]),
        (text.BasicTokenizer(), "It's É我爱\x00[CLS]$5", ["It", "'", "s", "É", "我", "爱", "[CLS]", "$", "5"]),
        (text.BasicTokenizer(True, True, preserve_unused_token=False), "Éß  [CLS]", ["ess", "  ", "[", "cls", "]"]),
        (text.WordpieceTokenizer(VOCAB), ["unaffable", "unx"], ["un", "##aff", "##able", "[UNK]"]),
        (text.WordpieceTokenizer(VOCAB, "##", 5, ""), ["unaffable", "unaff"], ["unaffable", "un", "##aff"]),
        (text.BertTokenizer(VOCAB, lower_case=True), "Café,[CLS]我爱", ["cafe", ",", "[CLS]", "我", "[UNK]"]),
        (text.PythonTokenizer(str.split), np.array(b"a b"), ["a", "b"]),
        (text.CaseFold(), ["Aß", "\uff21\u200bB"], ["ass", "ab"]),
        (text.NormalizeUTF8(NormalizeForm.NFD), "é", "e\u0301"),
        (text.RegexReplace(r"(a)(?<n>b)", r"${n}\$$1"), ["abab", "c"], ["b$ab$a", "c"]),
        (text.RegexReplace(r"[\p{Lu}\d]+", "_", False), "aÉ1bC", "a_bC"),
        (text.ToNumber(mindspore.int32), ["1", " -2", "3.7"], [1, -2, 3]),
        (text.ToNumber(mindspore.float32), "2.5e3", 2500.0),
        (text.Lookup(VOCAB, "[UNK]"), [["un", "x"]], [[2, 0]]),
        (text.Truncate(2), [[1, 2, 3]], [[1, 2]]),
        (text.AddToken("</s>", begin=False), [["a"], ["b"]], [["a", "</s>"], ["b", "</s>"]]),
        (text.Ngram([3, 1]), ["a", "b"], ["", "a", "b"]),
        (text.Ngram(3, ("_", 5), ("*", 1), "-"), ["a", "b"], ["_-_-a", "_-a-b", "a-b-*"]),
        (text.SlidingWindow(2), [1, 2, 3], [[1, 2], [2, 3]]),
        (text.SlidingWindow(4), [1, 2, 3], []),
        (text.to_bytes, np.array(["é"]), [b"\xc3\xa9"]),
        (text.to_str, np.array([b"\xc3\xa9"]), ["é"]),
    ],
)
def test_values(transform, value, expected):
    assert transform(value).tolist() == expected


def test_offsets_count_bytes():
    columns = text.BertTokenizer(VOCAB, with_offsets=True)("我  unaff é")
    assert [column.tolist() for column in columns] == [["我", "un", "##aff", "[UNK]"], [0, 5, 7, 11], [3, 7, 10, 13]]


def test_a_pair_loses_from_its_longer_sequence():
    for lengths, limit, expected in ((3, 3), 5, [3, 2]), ((1, 4), 3, [1, 2]), ((9, 1), 4, [3, 1]), ((2, 2), 9, [2, 2]):
        assert list(map(len, text.TruncateSequencePair(limit)(*map(np.arange, lengths)))) == expected


def test_vocabularies():
    assert Vocab.from_list(["a", "b"], ["<p>"], special_first=False).vocab() == {"a": 0, "b": 1, "<p>": 2}
    vocab = Vocab.from_dict({"a": 5, "b": 0})
    assert (vocab.tokens_to_ids(["a", "x"]), vocab.tokens_to_ids(["a"])) == ([5, -1], 5)
    assert (vocab.ids_to_tokens(np.array([0, 1])), vocab.ids_to_tokens(5)) == (["b", ""], "a")


def test_a_pipeline_from_sentences_to_ids():
    words = dataset.GeneratorDataset([("z b c",), ("c a z c",)], ["text"], shuffle=False).map(
        text.WhitespaceTokenizer()
    )
    assert list(Vocab.from_dataset(words).vocab()) == ["c", "z", "a", "b"]
    vocab = Vocab.from_dataset(words, "text", (None, 2), 2, ["<pad>", "<unk>"])
    ids = words.map([transforms.PadEnd([4], "<pad>"), text.Lookup(vocab, "<unk>")]).batch(2)
    (batch,) = next(ids.create_tuple_iterator(num_epochs=1, output_numpy=True))
    np.testing.assert_array_equal(batch, np.int32([[2, 1, 1, 0], [1, 3, 2, 1]]), strict=True)


@pytest.mark.parametrize(
    "content", ["é,1\n\u2028,2\nb c", "\ufeffé,1\r\n\u2028,2\r\nb c\r\n\r\n"], ids=["clean", "Windows"]
)
def test_a_vocabulary_file(tmp_path, content):
    path = tmp_path / "café.txt"
    path.write_bytes(content.encode())
    assert Vocab.from_file(path, ",").vocab() == {"é": 0, "\u2028": 1, "b c": 2}
    assert Vocab.from_file(str(path), vocab_size=1, special_tokens=["<p>"]).vocab() == {"<p>": 0, "é,1": 1}


def test_vectors(tmp_path):
    path = tmp_path / "words.vec"
    path.write_bytes(b"3 2\r\nthe 1 2 \r\n\r\nCat 3 4\r\nrare 5 6\r\n")
    assert text.ToVectors(text.FastText.from_file(path))(["rare", "cat"]).tolist() == [[5, 6], [0, 0]]
    lookup = text.ToVectors(text.GloVe.from_file(path, 2), [9, 9], lower_case_backup=True)
    assert lookup(["The", "Cat", "rare"]).tolist() == [[1, 2], [3, 4], [9, 9]]
    assert lookup("the").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (Vocab.from_file, b"a\nb\na\n", "'a' in both line 1 and line 3"),
        (Vocab.from_file, b"\n", "no tokens"),
        (Vocab.from_file, "é\n".encode("latin-1"), "not UTF-8"),
        (Vocab.from_file, "a\n".encode("utf-16-le"), "NUL in line 1"),
        (text.Vectors.from_file, b"a 1 2\nb 1\n", "line 2, not 2"),
        (text.Vectors.from_file, b"a 1,5\n", "no number in line 1"),
    ],
)
def test_a_bad_file_is_named(tmp_path, read, content, message):
    (tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(ValueError, match=rf"bad\.txt .*{message}"):
        read(tmp_path / "bad.txt")


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: Vocab.from_list(["a"], ["a"]), ValueError, "'a' twice"),
        (lambda: text.Lookup(VOCAB)("x"), RuntimeError, "finds no 'x'"),
        (lambda: text.Lookup(Vocab.from_dict({"a": 300}), None, mindspore.int8), ValueError, "the id 300"),
        (lambda: text.ToNumber(mindspore.uint8)("-1"), RuntimeError, "cannot hold '-1'"),
        (lambda: text.WhitespaceTokenizer()(["a", "b"]), RuntimeError, "needs one string"),
        (lambda: text.RegexReplace("(", ""), ValueError, "cannot read `pattern`"),
        (lambda: text.RegexReplace("a", "$1"), ValueError, "no such group"),
        (lambda: text.RegexTokenizer("[[:alpha:]]"), NotImplementedError, "POSIX"),
    ],
)
def test_mistakes_are_named(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()
