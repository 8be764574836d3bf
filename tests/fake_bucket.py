"""A stand-in for Google Cloud Storage. With it installed, no gs:// path reaches gcsfs or the network."""

import io
import os
from pathlib import Path
from urllib.parse import quote, unquote

import fsspec


class _Upload(io.BytesIO):
    def __init__(self, target):
        super().__init__()
        self.target = target

    def close(self):
        if not self.closed:
            draft = self.target.with_name(f".{self.target.name}")
            draft.write_bytes(self.getvalue())
            draft.replace(self.target)
        super().close()


class FakeBucket(fsspec.AbstractFileSystem):
    """Objects in a flat list, in the folder $FAKE_BUCKET. One appears when it is closed, and "append" replaces it."""

    protocol = ("gs", "gcs")

    @staticmethod
    def objects():
        if os.environ.get("FAKE_BUCKET_ANONYMOUS"):
            from gcsfs.retry import HttpError

            raise HttpError({"code": 401, "message": "Anonymous caller does not have storage.objects.list access"})
        return {unquote(path.name): path for path in Path(os.environ["FAKE_BUCKET"]).glob("[!.]*")}

    def exists(self, path, **options):
        self.objects()  # fsspec's own hides every error, and gcsfs's only a missing file.
        return super().exists(path, **options)

    def _open(self, path, mode="rb", **_):
        stored = Path(os.environ["FAKE_BUCKET"], quote(path, safe=""))
        if not path.startswith("bucket/"):
            raise FileNotFoundError("The specified bucket does not exist.")
        return io.BytesIO(stored.read_bytes()) if mode == "rb" else _Upload(stored)

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        found = {}
        for name in self.objects():
            if name == path or name.startswith(f"{path}/"):
                child = "/".join(name.split("/")[: path.count("/") + 2])
                found[child] = {"name": child, "size": 0, "type": "file" if child == name else "directory"}
        if not found:
            raise FileNotFoundError(path)
        return list(found.values() if detail else found)

    def rm_file(self, path):
        if stored := self.objects().get(self._strip_protocol(path)):
            stored.unlink()

    def mkdir(self, *_, **__):
        raise AssertionError("gcsfs would try to create the bucket")

    makedirs = mkdir

    def mv(self, *_, **__):
        raise AssertionError("a bucket cannot rename")


def install():
    os.environ["EPATH_USE_TF"] = "0"
    for protocol in FakeBucket.protocol:
        fsspec.register_implementation(protocol, FakeBucket, clobber=True)


def download(prefix, folder):
    for name, path in FakeBucket.objects().items():
        if name.startswith(f"{prefix}/"):
            target = folder / name.removeprefix(f"{prefix}/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes())
    return folder


PRELUDE = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import fake_bucket; fake_bucket.install()\n"
