import shutil

import pytest


@pytest.fixture(scope="module")
def chromium():
    from selenium import webdriver  # shared_by_threads.py also runs where there is no selenium.

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in ["headless", "no-sandbox", "disable-dev-shm-usage", "disable-gpu", "window-size=1100,900"]:
        options.add_argument(f"--{flag}")
    for flag in ["disable-background-networking", "disable-component-update", "no-proxy-server"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    # Without a path, Selenium would download a driver and report that.
    driver = shutil.which("chromedriver")
    assert driver
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.implicitly_wait(60)
        yield browser
