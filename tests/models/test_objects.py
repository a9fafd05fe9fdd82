import casadi as ca

from ustar.models.compiled import native, objects
from ustar.models.compiled.native import Native


def test_machine_code_is_kept_by_content_and_a_damaged_file_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "cache_home", lambda: tmp_path)
    x = ca.SX.sym("x")

    def run(factor):
        native._slot.cache_clear()
        return Native.of([x], [factor * ca.tan(x)])(0.5)[0].item()

    first, (file,) = run(3), tmp_path.glob("*/*/*")
    written = file.stat()
    assert (run(3), run(6), file.stat().st_ino) == (first, 2 * first, written.st_ino)
    file.write_bytes(file.read_bytes()[:-40])
    assert (run(3), file.stat().st_size) == (first, written.st_size)


def test_a_shelf_keeps_its_newest_files(tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "cache_home", lambda: tmp_path)
    for k in range(8):
        objects.keep(f"aa{k}", bytes(600_000))
    assert sum(objects.find(f"aa{k}") is not None for k in range(8)) == 3
    assert objects.find("aa7")
