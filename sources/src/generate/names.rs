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

/// A city's name, a usual price of a square metre there in roubles, and its region. Its id, and its
/// region's, is its place from 1.
pub const CITIES: &[(&str, u64, &str)] = &[
    ("Москва", 380_000, "Москва"),
    ("Санкт-Петербург", 260_000, "Санкт-Петербург"),
    ("Казань", 210_000, "Республика Татарстан"),
    ("Екатеринбург", 155_000, "Свердловская область"),
    ("Новосибирск", 145_000, "Новосибирская область"),
    ("Краснодар", 140_000, "Краснодарский край"),
    ("Тюмень", 130_000, "Тюменская область"),
    ("Орёл", 90_000, "Орловская область"),
];

/// The first country has the first currency and the first language, and so on.
pub const COUNTRIES: &[(&str, &str, &str)] =
    &[("Россия", "RU", "RUS"), ("Казахстан", "KZ", "KAZ"), ("Беларусь", "BY", "BLR")];

pub const CURRENCIES: &[(&str, &str, &str)] =
    &[("Российский рубль", "RUB", "₽"), ("Тенге", "KZT", "₸"), ("Белорусский рубль", "BYN", "Br")];

pub const LANGUAGES: &[(&str, &str)] = &[("Русский", "ru"), ("Казахский", "kk"), ("Белорусский", "be")];

pub const PLACE_PREFIXES: &[&str] =
    &["Ново", "Старо", "Верхне", "Нижне", "Красно", "Бело", "Чёрно", "Светло", "За", "При", "Под", "Мало"];

pub const PLACE_STEMS: &[&str] =
    &["реч", "озёр", "гор", "бор", "лес", "камен", "полян", "лип", "дуб", "берёз", "ключ", "луж", "яр", "холм"];

pub const PLACE_ENDINGS: &[&str] = &["ск", "ово", "ино", "ье", "ный", "овка", "ицы", "ское"];

/// By the number of rooms: the group's name, and the least and greatest area in square metres.
pub const ROOMS: &[(&str, u64, u64)] = &[
    ("Студии", 21, 31),
    ("Однокомнатные", 33, 46),
    ("Двухкомнатные", 50, 72),
    ("Трёхкомнатные", 74, 102),
    ("Четырёхкомнатные", 105, 150),
];
