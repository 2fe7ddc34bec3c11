//! The console as a user meets it, in Chromium.

use fantoccini::Locator;
use fantoccini::key::Key;

use super::chromium::Chromium;
use super::*;

/// Like `eventually`, but leaves the browser time for its own work.
#[track_caller]
fn patiently<T, E: std::fmt::Debug>(mut check: impl FnMut() -> Result<T, E>) -> T {
    eventually(|| check().inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(100))))
}

impl Chromium {
    fn open(job: &Job, language: &str, fragment: &str) -> Self {
        let browser = Self::start(language).unwrap();
        browser.go(&format!("http://{}/console{fragment}", job.address()));
        browser
    }

    fn signed_in(job: &Job, language: &str) -> Self {
        Self::open(job, language, &format!("#token={}", token(json!({}))))
    }

    fn go(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
    }

    #[track_caller]
    fn value(&self, expression: &str) -> Value {
        self.runtime.block_on(self.client.execute(&format!("return {expression}"), Vec::new())).unwrap()
    }

    /// Waits until the elements that match `selector`, joined by `|`, have `part` in their text.
    #[track_caller]
    fn sees(&self, selector: &str, part: &str) {
        let texts = format!(
            "[...document.querySelectorAll(`{selector}`)].map(e => e.innerText.trim().replace(/\\s+/g, ' ')).join('|')"
        );
        patiently(|| {
            let found = self.value(&texts);
            found.as_str().is_some_and(|text| text.contains(part)).then_some(()).ok_or((selector, part, found))
        });
    }

    #[track_caller]
    fn click(&self, target: Locator) {
        patiently(|| self.runtime.block_on(async { self.client.find(target).await?.click().await }));
    }

    /// Types wherever the focus is.
    #[track_caller]
    fn press(&self, keys: &str) {
        self.runtime.block_on(async { self.client.active_element().await?.send_keys(keys).await }).unwrap();
    }

    #[track_caller]
    fn tab_to(&self, selector: &str) {
        patiently(|| {
            self.press(&Key::Tab);
            (self.value(&format!("document.activeElement.matches(`{selector}`)")) == true).then_some(()).ok_or(selector)
        });
    }

    #[track_caller]
    fn export(&self, level: &str) -> String {
        self.click(Locator::Id("export"));
        let is_it = |name: &str| name.starts_with(level) && name.ends_with(".csv");
        patiently(|| {
            let mut files = std::fs::read_dir(&self.folder).unwrap().flatten();
            let file = files.find(|file| is_it(&file.file_name().to_string_lossy())).ok_or("no download")?;
            std::fs::read_to_string(file.path()).ok().filter(|text| !text.is_empty()).ok_or("an empty file")
        })
    }
}

#[test]
fn a_walk_from_the_market_to_a_flat_sees_a_sale_without_a_reload() {
    let world = World::new();
    let job = serving(&world, &market());
    let browser = Chromium::signed_in(&job, "en");
    browser.sees(".market tbody", "999,999,999,999,999.99");
    assert_eq!(browser.value("location.hash"), "#/", "the token has left the address");
    for name in ["Орловская область", "Орёл", "Застройщик", "ЖК Ёлки"] {
        browser.click(Locator::LinkText(name));
        browser.sees("h1", name);
    }
    browser.sees(".board [role=row]", "2 1 100 2 150|-1 3 100|n/a 4 100|0 5 100");
    browser.sees(".board h3", "Section А|No section");
    browser.sees(".u-series > *", "Per m²|2.20");
    browser.click(Locator::Id(&format!("flat-{}", id(OBJECT, 2))));
    browser.sees("dialog td:not(:first-child)", "+50.0%|150|Talent|Priced|100|Talent");

    browser.value("window.isSamePage = true");
    world.kafka().send(&[flat(2, 3, Some(2), Some("А")).with("status", "sold").with("price", 150).at(2)]);
    browser.sees("dialog td", "Sold|150|Talent");
    browser.click(Locator::Id("close"));
    browser.sees(".flat:focus", "2 Sold");
    browser.sees(".tiles div", "Sold 1 20.0% sell-through");
    browser.sees("[aria-label='Sales by month'] td", "Mar 2026|1|50 m²|150 RU1");
    browser.sees(".freshness", "Up to date");

    world.kafka().send(&[object(8, 1).with("buildingId", id(BUILDING, 9)), object(9, 1).with("status", "auction")]);
    browser.click(Locator::LinkText("Operations"));
    browser.sees(".letters", "Guessing a status");
    browser.sees("[aria-label='Missing parents']", &id(BUILDING, 9));
    browser.sees("time-chart", "Per second");
    let elsewhere = "performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length";
    assert_eq!(browser.value(&format!("[window.isSamePage, {elsewhere}]")), json!([true, 0]));

    assert!(!job.stop().stderr.contains("eyJ"), "no token is logged");
    browser.sees("[role=alert]", "The server cannot be reached");
    browser.sees(".letters", "Guessing a status");
}

#[test]
fn the_keyboard_reaches_every_flat_and_updates_keep_its_focus_and_its_text() {
    let world = World::without_kafka();
    let job = serving(&world, &market());
    let browser = Chromium::signed_in(&job, "en");
    browser.sees(".card", "1 project in no region");
    browser.tab_to("#level-projects");
    browser.press(&Key::Enter);
    browser.sees(".market tbody a", "ЖК Ёлки|ЖК Степной|ЖК Нигде");
    browser.tab_to("#sort-name");
    browser.press(&Key::Enter);
    browser.sees(".market tbody a", "ЖК Ёлки|ЖК Нигде|ЖК Степной");
    browser.tab_to(".market tbody a");
    world.import(&[project(1, 2).with("cityId", 1).with("name", "ЖК Яркие ёлки")]);
    browser.sees(".market tbody a", "ЖК Нигде|ЖК Степной|ЖК Яркие ёлки");
    browser.sees(":focus", "ЖК Яркие ёлки");

    browser.tab_to("#search");
    browser.press("ЕЛК");
    world.pin(1, "pin_status = 'Reserved'");
    browser.sees(".tiles div", "Flats in this list 5 0 hidden|Free 4|Reserved 1");
    browser.press("и");
    assert_eq!(browser.value("document.activeElement.value"), "ЕЛКи");
    browser.tab_to(".market tbody a");
    browser.press(&Key::Enter);
    browser.tab_to(".flat");
    browser.sees(":focus", "1 Reserved");
    for (key, flat) in [(Key::Right, "2 150"), (Key::Down, "3 100"), (Key::Down, "4 100"), (Key::Right, "5 100")] {
        browser.press(&key);
        browser.sees(".flat:focus", flat);
    }
    browser.press(&Key::Enter);
    browser.sees("dialog", "Flat 5 Close Корпус · floor 0");
    browser.press(&Key::Escape);
    browser.sees(".flat:focus", "5 100");
}

#[test]
fn talents_text_stays_text_on_the_page_and_in_a_spreadsheet() {
    let world = World::without_kafka();
    let (markup, formula) = (r#"<b class="injected">Ёлки</b> &amp;"#, r#"=1+1;@Дом, "Юг""#);
    let events = [
        developer(1, 1).with("name", formula),
        project(1, 1).with("name", markup),
        building(1, 1).with("name", markup),
        object(1, 1).with("number", markup).with("section", markup).with("price", "1234.50"),
        object(2, 1).with("status", r#"<b class="injected">"#),
    ];
    let job = serving(&world, &events);
    let line =
        r#""<b class=""injected"">Ёлки</b> &amp;"|""|"'=1+1;'@Дом, ""Юг"""|1|1|0|0|0|0|0.0000|"currency 1"|24.69|"#;
    let [_, browser] =
        [("ru", line.replace('.', ",").replace('|', ";")), ("en", line.replace('|', ","))].map(|(language, line)| {
            let browser = Chromium::signed_in(&job, language);
            browser.click(Locator::Id("level-projects"));
            browser.sees(".market tbody a", markup);
            let csv = browser.export("projects");
            assert!(csv.starts_with("\u{feff}\"Id\"") && csv.matches("\r\n").count() == 2, "{csv}");
            assert_contains(&csv, &line);
            browser
        });
    browser.click(Locator::Css(".market tbody a"));
    browser.click(Locator::Css("button.flat"));
    for selector in ["h1", "option", ".section h3", "dialog h2"] {
        browser.sees(selector, markup);
    }
    browser.click(Locator::Id("close"));
    browser.click(Locator::LinkText("Operations"));
    browser.sees(".letters", "<b class=");
}

#[test]
fn only_a_live_token_with_the_permission_gets_past_the_sign_in() {
    let world = World::without_kafka();
    let job = serving(&world, &market());
    let browser = Chromium::open(&job, "en", "#/projects");
    let paste = |changes| browser.press(&format!("Bearer {}{}", token(changes), Key::Enter));
    let shows_no_data = || assert_eq!(browser.value("document.body.innerHTML.includes('ЖК')"), false);
    browser.sees("h1", "Sign in");
    paste(json!({"permissions": "handbook.resolve"}));
    browser.sees("[role=alert]", "No access. The token lacks the permission chessboard.console.read");
    shows_no_data();

    paste(json!({"exp": chrono::Utc::now().timestamp() + 5}));
    browser.sees(".market", "ЖК Ёлки");
    browser.sees("[role=alert]", "Your session has expired");
    shows_no_data();

    paste(json!({}));
    browser.sees(".market", "ЖК Ёлки");
    browser.click(Locator::Id("sign-out"));
    browser.sees("h1", "Sign in");
    assert_eq!(browser.value("sessionStorage.length"), 0);
}

#[test]
fn a_first_load_shows_empty_pages_and_how_far_it_is() {
    let world = World::without_kafka();
    let job = serving(&world, &[country(1, 1)]);
    let browser = Chromium::signed_in(&job, "en");
    browser.sees(".empty", "No regions with flats yet");
    browser.value(&format!("location.hash = '#/project/{}'", id(PROJECT, 1)));
    browser.sees("[role=alert]", "There is no such project");
    world.import(&parents_and([]));
    browser.sees(".empty", "No sales to chart yet.|This building has no flats yet.");

    // A real backfill would be over before the page showed it.
    world.sql("INSERT INTO sync.checkpoints (topic, partition, next_offset, live_from_offset, live_next_offset) VALUES ('flats', 0, 0, 1000, 1000)");
    let sampled = || call(&job, "GET", "/api/v1/console/operations", b"").1["history"]["backfillRecords"] == 1_000;
    patiently(|| sampled().then_some(()).ok_or("no sample of the backfill"));
    world.sql("UPDATE sync.checkpoints SET next_offset = 250");
    browser.click(Locator::LinkText("Operations"));
    browser.sees("[aria-label=Backfill]", "25.0% read, 750 records left");
    browser.sees(".freshness", "Behind Talent");
}

#[test]
fn the_demos_link_signs_in_to_a_market_with_a_past() {
    let told = tempfile::NamedTempFile::new().unwrap();
    let mut demo = std::process::Command::new("sh");
    demo.args(["-c", r#"exec "$0" demo --listen 127.0.0.1:0 >"$1""#]).arg(binary().get_program()).arg(told.path());
    demo.env_clear().env("PATH", std::env::var("PATH").unwrap());
    let demo = Job::spawn(demo);
    let link = patiently(|| {
        let told = std::fs::read_to_string(&told).unwrap();
        told.split_whitespace().find(|word| word.contains("/console#token=")).map(str::to_owned).ok_or(told)
    });
    let browser = Chromium::start("en").unwrap();
    browser.go(&link);
    browser.click(Locator::Id("level-projects"));
    browser.sees(".market thead", "Project");
    browser.click(Locator::Css(".market tbody a"));
    browser.sees("[aria-label='Sales by month'] tbody tr:nth-child(6)", "RUB");
    assert!(!demo.stop().stderr.contains(link.rsplit('=').next().unwrap()));
}
