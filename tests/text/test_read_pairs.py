import pytest

from transformer import read_pairs

PAIRS = ["Hi, Tom.", 'He said "no".'], ["Hola, Tom.", 'Dijo "no".']


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "pairs.txt").write_bytes(content.encode(options.get("encoding", "utf-8")))
        return read_pairs(tmp_path / "pairs.txt", **options)

    return read


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('Hi, Tom.\tHola, Tom.\nHe said "no".\tDijo "no".', {}),
        ('\ufeffHi, Tom. \t Hola, Tom.\r\n\r\nHe said "no".\tDijo "no".\r\n\t\r\n', {}),
        ('Hi, Tom.\tHola, Tom.\tCC-BY 2.0, #1\nHe said "no".\tDijo "no".\n', {}),
        ('English\tSpanish\nHi, Tom.\tHola, Tom.\nHe said "no".\tDijo "no".\n', {}),
        ('src,tgt\n"Hi, Tom.","Hola, Tom."\n"He said ""no"".","Dijo ""no""."\n', {}),
        ('Hi, Tom.;Hola, Tom.;\n"He said ""no"".";"Dijo ""no"".";\n', {}),
        ('Hola, Tom.\tHi, Tom.\nDijo "no".\tHe said "no".', {"source": 1}),
        ('a\tb\nHi, Tom.\tHola, Tom.\nHe said "no".\tDijo "no".', {"header": True}),
        ('Hi, Tom.\tHola, Tom.\nHe said "no".\tDijo "no".', {"encoding": "utf-16"}),
        (
            'id\tTo\tFrom\n1\tHola, Tom.\tHi, Tom.\n2\tDijo "no".\tHe said "no".',
            {"source": "from", "target": "to"},
        ),
    ],
)
def test_files_as_people_save_them(read, content, options):
    assert read(content, **options) == PAIRS


def test_quotes_that_are_part_of_a_sentence_stay(read):
    content = '"Look," she said.\t"Mira", dijo.\n"Go."\t"Ve."\n'
    assert read(content) == (['"Look," she said.', '"Go."'], ['"Mira", dijo.', '"Ve."'])


def test_a_first_pair_is_not_mistaken_for_a_header(read):
    assert read("No\tNo\nYes\tSí\n")[0] == ["No", "Yes"]
    assert read("English\tInglés\nYes\tSí\n", header=False)[0] == ["English", "Yes"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("source\ttarget\n", {}, "no rows below the header"),
        ("Go.\tVe.\n\nRun!\nHi.\tHola.\n", {}, "line 3 has only one column"),
        ("Go.\nRun!\n", {}, "line 1 has only one column"),
        ("Go.\tVe.\n \tCorre.\n", {}, "line 2 has an empty source"),
        ("Go.\tVe.\nRun!\t\tCC-BY\n", {}, "line 2 has an empty target"),
        ("Go.,Ve.\nHi, Tom.,Hola.\nRun!,Corre.\n", {}, "line 2 has 3 cells"),
        ('"Go.\tVe.\nRun!"\tCorre.\n', {}, "line 1 opens a quote"),
        ("1\tGo.\tVe.\n2\tRun!\tCorre.\n", {}, "source= and target="),
        ("1 Go. Ve.\n2 Run! Corre.\n", {}, "no tab or comma"),
        ("a\tb\nGo.\tVe.\n", {"source": "en"}, "source='en' must name one column"),
        ("Go.\tVe.\n", {"source": 0, "target": 0}, "both give column 0"),
        ("Go.\tVe.\tx\n", {"source": 2}, "give both"),
    ],
)
def test_errors_name_the_file_and_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=f"pairs.txt: .*{message}"):
        read(content, **options)


def test_tatoeba(shared_data):
    path = shared_data / "tatoeba" / "spa.txt"
    lines = path.read_text("utf-8").removesuffix("\n").split("\n")
    expected = [tuple(cell.strip() for cell in line.split("\t")) for line in lines]
    assert list(zip(*read_pairs(path), strict=True)) == expected
