"""The page at `/`, in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.service.news import MARKUP
from tests.service.running import running

TOKEN = "0123456789abcdef"
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--window-size=1400,900"]


def open_browser(profile):
    chromium, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("Chromium and its driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def test_a_person_picks_a_customer_clicks_by_name_and_sees_the_carousels_change(site_output, tmp_path):
    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    def texts(selector):
        return [found.text for found in browser.find_elements(By.CSS_SELECTOR, selector)]

    def wait(condition):
        WebDriverWait(browser, 60, 0.05, [StaleElementReferenceException]).until(lambda _: condition())

    def stored():
        return server.ok("GET", "/v1/history?user_id=u1")["events"]

    with open_browser(tmp_path / "profile") as browser, running(site_output, token=TOKEN) as server:
        browser.get(server.address)
        wait(lambda: find("#token").is_displayed())
        find("#token").send_keys(TOKEN, Keys.ENTER)
        wait(lambda: texts("main h2") == ["For this customer", "sport_page"])
        find("#customer").send_keys("u1", Keys.TAB)
        before = stored()
        wait(lambda: len(texts("#history li")) == len(before) > 0)
        similar = texts("main section:nth-child(2) strong")

        find("#search").send_keys("BOLD")
        wait(lambda: texts("#found strong") == [MARKUP])
        find("#found button").click()
        wait(lambda: f"Similar to {MARKUP}" in texts("main h2"))
        assert texts("#history li")[0].startswith(MARKUP)
        assert [] != texts("main section:nth-child(2) strong") != similar
        assert (browser.title, texts("img, b"), stored()) == ("AFRA", [], before)

        find("#keep").click()
        name = find("main section:last-child strong").text
        find("main section:last-child button").click()
        wait(lambda: len(texts("#history li")) == len(before) + 2)
        assert [event["name"] for event in stored()[len(before) :]] == [name]
        assert not find("#problem").is_displayed()
