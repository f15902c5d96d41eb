"""Prints one line for all the test cases in Meson's JUnit report."""

import sys
from collections import Counter
from xml.etree import ElementTree


def get_result(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


counts = Counter(get_result(case) for case in ElementTree.parse(sys.argv[1]).iter("testcase"))
print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
