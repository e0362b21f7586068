//! Finds GGUF models on Hugging Face, or on the mirror in `HF_ENDPOINT`. It sends no token.

use std::collections::BTreeMap;

use serde_json::Value;
use url::Url;

use crate::json::Lenient;
use crate::{Direct, Failure, Variables};

const HUB: &str = "https://huggingface.co";

pub struct Repository {
    /// Whether its owner must grant access first.
    pub is_gated: bool,
    /// Each with its size in bytes, the smallest first.
    pub quantisations: Vec<(String, u64)>,
}

/// The repositories that match, each with its downloads.
pub async fn search(direct: &Direct, words: &str) -> Result<Vec<(String, u64)>, Failure> {
    let query = [("search", words), ("filter", "gguf"), ("sort", "downloads"), ("direction", "-1"), ("limit", "20")];
    let found = get(direct, None, &query).await?;
    Ok(found.items().iter().filter_map(|it| Some((it["id"].as_str()?.to_owned(), it["downloads"].count()))).collect())
}

pub async fn repository(direct: &Direct, id: &str) -> Result<Repository, Failure> {
    let (details, mut sizes) = (get(direct, Some(id), &[("blobs", "true")]).await?, BTreeMap::<_, u64>::new());
    for file in details["siblings"].items() {
        if let Some(name) = quantisation(file["rfilename"].text()) {
            let size = sizes.entry(name).or_default();
            *size = size.saturating_add(file["size"].count());
        }
    }
    let mut quantisations = Vec::from_iter(sizes);
    quantisations.sort_by_key(|(_, size)| *size);
    Ok(Repository { is_gated: details["gated"].is_string(), quantisations })
}

/// `Q4_K_M` of `model-Q4_K_M-00001-of-00002.gguf`. A projector's file has none.
fn quantisation(path: &str) -> Option<String> {
    let name = path.rsplit('/').next()?.to_uppercase();
    let stem = name.strip_suffix(".GGUF").filter(|stem| !stem.starts_with("MMPROJ"))?;
    let is_one = |word: &&str| {
        let rests = ["IQ", "Q", "BF", "F", "MXFP"].map(|start| word.strip_prefix(start));
        rests.into_iter().flatten().any(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))
    };
    let word = stem.rsplit(['-', '.']).find(is_one)?;
    Some(if stem.contains(&format!("UD-{word}")) { format!("UD-{word}") } else { word.to_owned() })
}

async fn get(direct: &Direct, id: Option<&str>, query: &[(&str, &str)]) -> Result<Value, Failure> {
    let bad = |error: &dyn std::fmt::Display| Failure::fatal(format!("HF_ENDPOINT is no address: {error}"));
    let hub = Variables::default().get("HF_ENDPOINT").unwrap_or_else(|| HUB.to_owned());
    let mut url = Url::parse_with_params(&hub, query).map_err(|error| bad(&error))?;
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(["api", "models"]).extend(id.into_iter().flat_map(|id| id.split('/')));
    }
    let response =
        direct.fetch(http::Request::get(url.as_str()).body(Vec::new()).map_err(|error| bad(&error))?).await?;
    let answer = serde_json::from_slice(response.body()).ok().filter(|_| response.status().is_success());
    answer.ok_or_else(|| Failure::fatal(format!("Hugging Face answered {} with no list", response.status())))
}
