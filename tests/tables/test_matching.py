import pytest

from medprep.privacy.pseudonyms import Pseudonyms
from medprep.tables.matching import match_ids

IMAGES = [
    {"source": "p1/s/a.dcm", "frame": "0", "SOPInstanceUID": "1.2.3", "PatientID": "P"},
    {"source": "p2/s/b.dcm", "frame": "0", "SOPInstanceUID": "1.2.4", "PatientID": "Q"},
    {"source": "p2/s/b.dcm", "frame": "1", "SOPInstanceUID": "1.2.4", "PatientID": "Q"},
]
KEY = Pseudonyms(b"sixteen bytes or more")
HIDDEN = [
    image
    | {"source": KEY.path(image["source"]), "PatientID": KEY.id(image["PatientID"])}
    | {"SOPInstanceUID": KEY.uid(image["SOPInstanceUID"])}
    for image in IMAGES
]


@pytest.mark.parametrize(
    ("table_id", "places"),
    [
        *((name, [0]) for name in ("a", "a.dcm", "a.png", "a.dcm.jpg", "s/a", "p1\\s\\a.dcm")),
        *((name, [0]) for name in ("/data/p1/s/a.dcm", "1.2.3", "p1_a", "P", "p1")),
        ("b", [1, 2]),
        ("b.dcm.0001", [2]),
    ],
)
def test_each_way_of_naming_finds_its_images_with_or_without_a_key(table_id, places):
    assert match_ids([table_id], IMAGES, many=True).found == {table_id: places}
    assert match_ids([table_id], HIDDEN, many=True, pseudonyms=KEY).found == {table_id: places}


def test_a_path_in_another_folder_or_a_patient_is_no_single_image():
    assert not match_ids(["p9/s/a.dcm", "P"], IMAGES).found


def test_a_name_of_several_files_is_ambiguous_unless_it_is_a_patient():
    images = [{"source": f"{p}/1.dcm", "PatientID": p} for p in "12"]
    assert match_ids(["1"], images).ambiguous == {"1": [0, 1]}
    assert match_ids(["1"], images, many=True).found == {"1": [0]}


def test_uw_madison_ids_lack_the_size_in_the_file_name():
    images = [{"source": "case1/case1_day0/scans/slice_0002_360_310_1.50_1.50.png"}]
    assert match_ids(["case1_day0_slice_0002"], images).found == {"case1_day0_slice_0002": [0]}
