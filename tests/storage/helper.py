import random

from levada_engine import run

OLD, NEW, OTHER = "id,name\n1,old\n", "id,name\n1,new\n2,newer\n", "id,name\n9,other\n"


def files(report):
    """What the report says of each file of the last step."""
    return report.to_dict()["steps"][-1]["details"]["files"]


def outcomes(report):
    return [file["outcome"] for file in files(report)]


def failure(job, **request):
    report = run(job, check=False, **request)
    assert report.status == "failed"
    return report


def noise(rows, width=20):
    """CSV that hardly compresses."""
    draw = random.Random(rows)
    return "id,text\n" + "".join(f"{n},x{draw.randbytes(width // 2).hex()}\n" for n in range(rows))
