//! `openrouter-images` and `openrouter-chat-images`.

use serde_json::{Value, json};

use super::{Line, Motif, Product, TaskOptions};
use crate::json::{Lenient, object};
use crate::{Content, Failure, Headers, ImageContent};

pub(super) async fn generate(
    line: &Line<'_>,
    motif: &Motif,
    options: &TaskOptions,
    product: &mut Product,
) -> Result<(), Failure> {
    let (mut texts, mut references) = (Vec::new(), Vec::new());
    for block in &motif.input {
        match block {
            Content::Text(block) => texts.push(block.text.as_str()),
            Content::Image(image) => references.push(image_part(image)),
            _ => {}
        }
    }
    let prompt = texts.join("\n\n");
    if prompt.trim().is_empty() {
        return Err(Failure::fatal(format!("{} needs a text in `input`", line.model.reference())));
    }
    let body = object! {
        "model": line.model.id.as_str(),
        "prompt": prompt.trim(),
        "response_format": "b64_json",
        "aspect_ratio": options.aspect_ratio.as_deref(),
        "resolution": options.size.as_deref(),
        "input_references": Some(references).filter(|it| !it.is_empty()),
    };
    let answer = line.post("images", Headers::new(), body).await?;
    line.note(&answer, product);
    line.check(&answer)?;
    product.output.extend(answer["data"].items().iter().filter_map(|item| {
        let data = item["b64_json"].as_str().filter(|data| !data.is_empty())?;
        from_data_url(data).or_else(|| Some(image(item["media_type"].as_str()?, data)))
    }));
    if product.output.is_empty() { Err(line.unreadable("image")) } else { Ok(()) }
}

pub(super) async fn chat(
    line: &Line<'_>,
    motif: &Motif,
    options: &TaskOptions,
    product: &mut Product,
) -> Result<(), Failure> {
    let content = motif.input.iter().filter_map(|block| match block {
        Content::Text(block) => Some(json!({"type": "text", "text": block.text})),
        Content::Image(image) => Some(image_part(image)),
        _ => None,
    });
    let writes = line.model.extra.get("output").is_some_and(|kinds| kinds.items().iter().any(|kind| kind == "text"));
    let config = object! {"aspect_ratio": options.aspect_ratio.as_deref(), "image_size": options.size.as_deref()};
    let body = object! {
        "model": line.model.id.as_str(),
        "messages": json!([{"role": "user", "content": content.collect::<Vec<_>>()}]),
        "stream": false,
        "modalities": if writes { vec!["image", "text"] } else { vec!["image"] },
        "image_config": Some(config).filter(|config| *config != json!({})),
    };
    let answer = line.post("chat/completions", Headers::new(), body).await?;
    line.note(&answer, product);
    line.check(&answer)?;
    let choice = &answer["choices"][0];
    if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !["stop", "end"].contains(reason)) {
        return Err(Failure::fatal(format!("The provider stopped the answer: {reason}")));
    }
    product.output.extend(choice["message"]["content"].as_str().filter(|text| !text.is_empty()).map(Content::text));
    let urls = choice["message"]["images"].items().iter().map(|it| &it["image_url"]);
    product.output.extend(urls.filter_map(|url| from_data_url(url.get("url").unwrap_or(url).text())));
    if product.output.is_empty() { Err(line.unreadable("image")) } else { Ok(()) }
}

pub(super) fn image_part(image: &ImageContent) -> Value {
    json!({"type": "image_url", "image_url": {"url": image.data_url()}})
}

/// Any other address is passed over: the host fetches nothing that an answer names.
fn from_data_url(url: &str) -> Option<Content> {
    let (mime_type, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
    Some(image(mime_type, data))
}

fn image(mime_type: &str, data: &str) -> Content {
    ImageContent { data: data.to_owned(), mime_type: mime_type.to_owned(), ..ImageContent::default() }.into()
}
