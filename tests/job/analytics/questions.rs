use super::{GUIDE, add_login, market, month};
use crate::harness::*;

#[test]
fn every_question_of_the_guide_gets_its_answer_from_the_read_only_role() {
    let world = market();
    // Months are those of UTC, wherever the analyst is.
    world.sql(&format!("SET TIME ZONE 'America/Anchorage'; SET ROLE {}", add_login(&world)));
    let [now, last, first] = [0, 1, 2].map(month);
    let answers = [
        (
            "Stock by rooms",
            "Орёл RU1 0 0 1 - -; Орёл RU1 1 4 0 90.00 900.00; Орёл RU1 2 0 0 - -; Орёл RU2 1 1 0 5.00 5.00".into(),
        ),
        ("Asking price trend", format!("{first} RU1 2 3.00; {last} RU1 2 4.00; {now} RU1 2 3.90")),
        ("Sale price trend", format!("Орёл RU1 {last} 3 6.80; Орёл RU2 {last} 1 0.40")),
        (
            "Sales pace and months of supply",
            "Lakes Beta 2 0.3 6.0; Dunes Alpha 1 0.3 3.0; Pines Alpha 2 0.7 3.0".into(),
        ),
        (
            "Ranking of developers",
            "RU1 1 Beta 1000.00 1 2 0.3333; RU1 2 Alpha 700.00 2 2 0.4000; RU2 1 Alpha 20.00 1 1 0.5000".into(),
        ),
        (
            "Largest price cuts",
            "Dunes Корпус 9 RU2 10.00 5.00 50.0 TalentSync; Pines Корпус 1 RU1 100.00 90.00 10.0 TalentSync".into(),
        ),
    ];
    for (question, answer) in &answers {
        assert_eq!(world.sql(sql_block(GUIDE, question)), *answer, "{question}");
    }
    let questions = GUIDE.split_once("## Questions").unwrap().1.matches("```sql").count();
    assert_eq!(questions, answers.len(), "a query of the guide has no answer here");
}
