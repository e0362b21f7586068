//! `openai-decisions`.

use serde_json::{Value, json};

use super::{Case, Line, Product, Question};
use crate::json::{Lenient, object};
use crate::{Failure, Headers};

pub(super) async fn classify(line: &Line<'_>, case: &Case, product: &mut Product) -> Result<(), Failure> {
    let mut input = Value::from(case.state.to_string());
    if !case.images.is_empty() {
        let images = case.images.iter().map(|image| json!({"type": "input_image", "image_url": image.data_url()}));
        let content: Vec<_> = [json!({"type": "input_text", "text": input})].into_iter().chain(images).collect();
        input = json!([{"role": "user", "content": content}]);
    }
    let questions: Vec<_> = case.questions.iter().map(|(name, it)| question(name, it)).collect();
    let body = json!({"model": line.model.id, "input": input, "questions": questions});
    let answer = line.post("decisions", Headers::new(), body).await?;
    line.note(&answer, product);
    line.check(&answer)?;
    product.answers = line.decisions(case, |name| {
        let Some(mut found) = answer["answers"].items().iter().find(|it| it["name"] == name).cloned() else {
            return Value::Null;
        };
        let pairs = found["probabilities"].items().iter().map(|it| (it["value"].text(), it["probability"].clone()));
        found["probabilities"] = Value::from_iter(pairs);
        if found["type"] == "predicate" {
            found["type"] = "bool".into();
        }
        found
    })?;
    Ok(())
}

fn question(name: &str, question: &Question) -> Value {
    match question {
        Question::Choice { instructions, criteria } => {
            let choice = |(value, meaning): (&String, &String)| {
                object! {"value": value.as_str(), "description": Some(meaning.as_str()).filter(|it| !it.is_empty())}
            };
            let choices: Vec<_> = criteria.iter().map(choice).collect();
            json!({"type": "choice", "name": name, "instructions": instructions, "choices": choices})
        }
        Question::Score { instructions, criteria } => {
            let levels: Vec<_> = criteria.iter().map(|label| json!({"label": label})).collect();
            json!({"type": "score", "name": name, "instructions": instructions, "levels": levels})
        }
        // A predicate has no field for its criteria.
        Question::Bool { instructions, criteria } => {
            let meanings = criteria.iter().filter(|(_, meaning)| !meaning.is_empty());
            let text = meanings
                .fold(instructions.clone(), |text, (value, meaning)| format!("{text}\nIt is {value} if: {meaning}"));
            json!({"type": "predicate", "name": name, "instructions": text})
        }
    }
}
