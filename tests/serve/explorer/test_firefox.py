"""The main flows in Firefox ESR, through Marionette: Playwright sends a WebDriver BiDi command that ESR lacks."""

import pytest
from marionette_driver.by import By
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from support.explorer_page import API_KEY, fetch_predictions
from support.external_programs import find_free_ports
from support.prerequisites import require_program
from support.server_process import wait_until

pytestmark = pytest.mark.integration

AGE_FIELD = "#field-2"


class FirefoxPage:
    def __init__(self, driver):
        self.driver = driver

    def find_element(self, selector):
        element = self.driver.find_element(By.CSS_SELECTOR, selector)
        wait_until(element.is_displayed)
        return element

    def count_elements(self, selector):
        return len(self.driver.find_elements(By.CSS_SELECTOR, selector))

    def submit_api_key(self):
        self.find_element("#api-key").send_keys(API_KEY, Keys.ENTER)

    def wait_for_decision(self):
        self.find_element("main[aria-busy=false]")
        return self.find_element("#decision").text


@pytest.fixture(name="firefox")
def start_firefox(tmp_path):
    [port] = find_free_ports(1)
    options = {"headless": True, "port": port, "gecko_log": str(tmp_path / "log"), "workspace": str(tmp_path)}
    driver = Marionette(bin=require_program("firefox-esr"), **options)
    try:
        driver.start_session()
        driver.timeout.implicit = 30
        yield FirefoxPage(driver)
    finally:
        driver.cleanup()


def test_main_flows_work_in_firefox_behind_nginx_prefix(proxy, protected_server, firefox):
    [prediction] = fetch_predictions(protected_server, "loans", [[41000.5, 17000, 40, "east"]])
    firefox.driver.navigate(f"{proxy[0]}/team/protected/#model=loans")
    firefox.submit_api_key()
    firefox.find_element("#paste").click()
    firefox.find_element("#paste-text").send_keys("41000.5,17000,40,east")
    firefox.find_element("#paste-form button:not([type])").click()
    assert prediction["label"] in firefox.wait_for_decision()
    assert f"{prediction['probabilities'][prediction['label']]:.1%}" in firefox.find_element("#probabilities").text
    assert firefox.count_elements("#sweep circle[aria-label^='this row']") == 3

    firefox.find_element(AGE_FIELD).send_keys(",1")
    assert firefox.wait_for_decision().strip().startswith("No prediction")
    firefox.find_element(AGE_FIELD).send_keys(Keys.BACK_SPACE * 2, "0", Keys.ARROW_UP)
    assert "“age” is outside its training range" in firefox.wait_for_decision()

    firefox.driver.find_element(By.XPATH, "//option[.='relative_tolerance']").click()
    assert "Prediction interval" in firefox.wait_for_decision()
    assert "Tolerance" in firefox.find_element("#estimate").text

    firefox.driver.go_back()
    assert firefox.find_element(AGE_FIELD).get_property("value") == "401"
    firefox.driver.refresh()
    firefox.submit_api_key()
    assert "“age” is outside its training range" in firefox.wait_for_decision()
    assert firefox.find_element(AGE_FIELD).get_property("value") == "401"
