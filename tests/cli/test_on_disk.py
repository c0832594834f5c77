from pathlib import Path

import faiss
from program import BASE, run


def test_an_upgrade_of_on_disk_lists_stands_alone():
    index = faiss.index_factory(32, "IVF8,Flat")
    index.train(BASE)
    lists = faiss.OnDiskInvertedLists(8, index.code_size, "lists.ivfdata")
    lists.this.disown()
    index.replace_invlists(lists, True)
    index.add(BASE)
    faiss.write_index(index, "old")
    run("upgrade", "old", "-o", "new")
    Path("lists.ivfdata").unlink()
    assert faiss.read_index("new").search(BASE[:50], 1)[1].ravel().tolist() == list(range(50))
