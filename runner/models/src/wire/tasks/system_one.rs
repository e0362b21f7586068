//! `typesafe-system-one`, and the same in the envelope of Cloudflare's Workers AI. Their word for `bool` is `noul`.

use serde_json::{Value, json};

use super::{Case, Line, Product};
use crate::wire::call::is_open_router;
use crate::{Failure, Headers, Model};

pub(super) async fn classify(
    line: &Line<'_>,
    case: &Case,
    is_wrapped: bool,
    product: &mut Product,
) -> Result<(), Failure> {
    let (model, mut headers) = (line.model, Headers::new());
    let mut body = json!({"state": case.state, "questions": case.questions});
    for (name, _) in &case.questions {
        if body["questions"][name]["type"] == "bool" {
            body["questions"][name]["type"] = "noul".into();
        }
    }
    if !case.images.is_empty() {
        add_images(model, case, &mut body)?;
        if model.flag("sendImageOptInHeader", !is_wrapped && !is_open_router(model)) {
            headers.insert("typesafe-danger-zone-images".into(), "true".into());
        }
    }
    let whole = if is_wrapped {
        line.post("run", headers, json!({"model": model.id, "input": body})).await?
    } else {
        body["model"] = model.id.as_str().into();
        line.post("systemone", headers, body).await?
    };
    // Cloudflare wraps its own models' answers once, and those of others twice.
    let depths = [&whole["result"]["result"], &whole["result"]];
    let answer = depths.into_iter().find(|it| it.get("answers").is_some()).unwrap_or(&whole);
    line.note(answer, product);
    line.check(&whole)?;
    product.answers = line.decisions(case, |name| match &answer["answers"][name] {
        found if found["type"] == "noul" => json!({"type": "bool", "probability": found["noul"]}),
        found => found.clone(),
    })?;
    Ok(())
}

fn add_images(model: &Model, case: &Case, body: &mut Value) -> Result<(), Failure> {
    let most = model.extra.get("inputLimits").and_then(|limits| limits["images"]["maxPerRequest"].as_u64());
    if let Some(most) = most.filter(|most| case.images.len() as u64 > *most) {
        return Err(Failure::fatal(format!("{} takes at most {most} images", model.reference())));
    }
    let usual = match model.id.starts_with("@cf/cloudflare/clef") {
        true => "images",
        false if is_open_router(model) => "state-image-urls",
        false => "assets",
    };
    let mut before_state = Vec::new();
    match model.compat("imageInput").as_str().unwrap_or(usual) {
        "images" => body["images"] = case.images.iter().map(|image| image.data_url()).collect(),
        "state-image-urls" => before_state.extend(case.images.iter().map(super::images::image_part)),
        _ => {
            for (index, image) in case.images.iter().enumerate() {
                let format = image.mime_type.strip_prefix("image/").filter(|it| ["png", "jpeg"].contains(it));
                let format =
                    format.ok_or_else(|| Failure::fatal(format!("{} takes only PNG and JPEG", model.reference())))?;
                let name = format!("<image-{}>", index + 1);
                body["assets"][&name] = json!({"type": "image", "format": format, "data_base64": image.data});
                before_state.push(name.into());
            }
        }
    }
    if !before_state.is_empty() {
        before_state.push(body["state"].take());
        body["state"] = before_state.into();
    }
    Ok(())
}
