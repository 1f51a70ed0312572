import numpy as np
import pytest
from motion_writers import ROOT_NAMES, assert_same_poses, motion, read, save_csv, seed, unitree_rows

from rl_ext.errors import UsageError


def each_line(change):
    return lambda text: "".join(change(i, line) + "\n" for i, line in enumerate(text.splitlines()))


AS_SAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "  "),
    "padded": lambda text: text.replace(",", ", "),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "title": lambda text: "Walk, take 3 (2024)\nby Zoë,,,\n\n" + text,
    "quoted": each_line(lambda i, line: '"' + line.replace(",", '","') + '"'),
    "remarks": each_line(lambda i, line: line + (",checked" if i % 2 == 0 else "")),
    "empty columns": each_line(lambda i, line: f",{line},,"),
}


@pytest.mark.parametrize("habit", AS_SAVED)
@pytest.mark.parametrize("write", [seed, lambda path, robot, qpos: save_csv(path, unitree_rows(qpos))])
def test_a_table_as_people_save_it_equals_the_clean_one(g1, tmp_path, write, habit):
    path = tmp_path / "a.csv"
    write(path, g1, motion(g1))
    path.write_bytes(AS_SAVED[habit](path.read_text()).encode())
    assert_same_poses(read(path, g1)[0].qpos, motion(g1))


def test_headers_and_row_numbers_change_nothing(g1, tmp_path):
    rows, names = unitree_rows(motion(g1)), ROOT_NAMES + g1.joint_names
    numbered = np.column_stack([np.arange(len(rows)), rows])
    order = [*range(7), *range(35, 6, -1)]
    for table, header in [
        (rows, names),
        (rows, [f"c{i}" for i in range(36)]),
        (rows, [str(i) for i in range(36)]),
        (rows[:, order], [names[i].removesuffix("_joint").upper() for i in order]),
        (rows[:, order], ["# x"] + [names[i] for i in order[1:]]),
        (numbered, ["", *map(str, range(36))]),
        (numbered[:, [0, *(1 + i for i in order)]], ["", *(names[i] for i in order)]),
        (numbered, ["Frame", *names]),
        (rows[:, ::-1], names[::-1]),
        (np.column_stack([np.arange(60) / 30, rows]), ["weight", *names]),
    ]:
        save_csv(tmp_path / "a.csv", table, header)
        assert_same_poses(read(tmp_path / "a.csv", g1)[0].qpos, motion(g1))


@pytest.mark.parametrize("line", [1, 9])
@pytest.mark.parametrize(("cell", "cause"), [("nan", "is NaN"), ("#REF!", "holds '#REF!'"), ("", "holds ''")])
@pytest.mark.parametrize("column", [1, 12])
def test_a_bad_cell_is_located(g1, tmp_path, line, column, cell, cause):
    cells = motion(g1).astype(str)
    cells[line - 1, column - 1] = cell
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, cells)))
    with pytest.raises(UsageError, match=f"Line {line}, column {column} {cause}"):
        read(tmp_path / "a.csv", g1)


def test_a_table_of_something_else_is_refused(g1, tmp_path):
    rows, names = unitree_rows(motion(g1)), ROOT_NAMES + g1.joint_names
    for table, header, cause in [
        (rows[:, :31], [], "31 columns, and this robot needs 36"),
        (rows, [name.replace("waist", "spine") for name in names], "another robot"),
        (np.column_stack([np.arange(60) / 30, rows]), [*"abcdefgh", *names[7:]], "Besides the joints"),
        (np.column_stack([np.r_[:9, 10:61], rows]), ["Frame", *names], "Frame 10 follows frame 8"),
    ]:
        save_csv(tmp_path / "a.csv", table, header)
        with pytest.raises(UsageError, match=cause):
            read(tmp_path / "a.csv", g1)
