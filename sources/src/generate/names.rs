//! Words for invented companies and places.

pub const DEVELOPER_STEMS: &[(&str, &str)] = &[
    ("Северный", "severny"),
    ("Волжский", "volzhsky"),
    ("Кедровый", "kedrovy"),
    ("Светлый", "svetly"),
    ("Гранитный", "granitny"),
    ("Янтарный", "yantarny"),
    ("Речной", "rechnoy"),
    ("Тёплый", "teply"),
];

pub const DEVELOPER_NOUNS: &[(&str, &str)] =
    &[("дом", "dom"), ("квартал", "kvartal"), ("фасад", "fasad"), ("зодчий", "zodchy"), ("проект", "proekt")];

pub const LEGAL_FORMS: &[&str] = &["ООО", "АО", "ГК", "СЗ"];

pub const PROJECT_ADJECTIVES: &[&str] = &[
    "Берёзовый",
    "Сосновый",
    "Лазурный",
    "Солнечный",
    "Тихий",
    "Зелёный",
    "Серебряный",
    "Рябиновый",
    "Южный",
    "Звёздный",
    "Кленовый",
    "Высокий",
];

pub const PROJECT_NOUNS: &[&str] =
    &["берег", "парк", "бор", "сад", "остров", "бульвар", "холм", "ручей", "причал", "двор"];

pub const STREETS: &[&str] =
    &["ул. Садовая", "ул. Лесная", "пр. Мира", "ул. Набережная", "ул. Строителей", "ш. Северное", "ул. Школьная"];

/// A city's name, and a usual price of a square metre there in roubles. Its id is its place, from 1.
pub const CITIES: &[(&str, u64)] = &[
    ("Москва", 380_000),
    ("Санкт-Петербург", 260_000),
    ("Казань", 210_000),
    ("Екатеринбург", 155_000),
    ("Новосибирск", 145_000),
    ("Краснодар", 140_000),
    ("Тюмень", 130_000),
    ("Орёл", 90_000),
];

/// By the number of rooms: the group's name, and the least and greatest area in square metres.
pub const ROOMS: &[(&str, u64, u64)] = &[
    ("Студии", 21, 31),
    ("Однокомнатные", 33, 46),
    ("Двухкомнатные", 50, 72),
    ("Трёхкомнатные", 74, 102),
    ("Четырёхкомнатные", 105, 150),
];
