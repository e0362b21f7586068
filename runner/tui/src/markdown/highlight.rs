//! Syntax colours. The grammars load when the first code block shows, and a block that grows is not parsed again.

use std::collections::VecDeque;
use std::sync::LazyLock;

use ratatui::text::{Line, Span};
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::lines::Lines;
use crate::text::Clean;
use crate::theme::{Theme, Token};

/// Code past these limits shows without colours.
const LONGEST_LINE: usize = 500;
const MOST_LINES: usize = 1_000;
const KEPT_BLOCKS: usize = 16;

static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_nonewlines);

/// The first match wins, from the innermost scope outward.
static TOKENS: LazyLock<Vec<(Scope, Token)>> = LazyLock::new(|| {
    let scopes = [
        ("comment", Token::SyntaxComment),
        ("punctuation.definition.comment", Token::SyntaxComment),
        ("string", Token::SyntaxString),
        ("punctuation.definition.string", Token::SyntaxString),
        ("constant", Token::SyntaxNumber),
        ("keyword.operator", Token::SyntaxOperator),
        ("keyword", Token::SyntaxKeyword),
        ("storage", Token::SyntaxKeyword),
        ("entity.name.tag", Token::SyntaxKeyword),
        ("entity.name.function", Token::SyntaxFunction),
        ("variable.function", Token::SyntaxFunction),
        ("support.function", Token::SyntaxFunction),
        ("support.macro", Token::SyntaxFunction),
        ("entity", Token::SyntaxType),
        ("support", Token::SyntaxType),
        ("variable", Token::SyntaxVariable),
        ("markup.inserted", Token::ToolDiffAdded),
        ("markup.deleted", Token::ToolDiffRemoved),
        ("markup.heading", Token::MdHeading),
        ("punctuation", Token::SyntaxPunctuation),
    ];
    scopes.into_iter().filter_map(|(scope, token)| Some((Scope::new(scope).ok()?, token))).collect()
});

type Runs = Vec<(Token, String)>;

#[derive(Clone)]
struct Parser {
    state: ParseState,
    scopes: ScopeStack,
}

impl Parser {
    fn new(language: &str) -> Option<Self> {
        let language = match language {
            "" | "text" | "txt" => return None,
            "ts" | "tsx" | "typescript" | "jsx" | "mjs" | "cjs" => "js",
            "shell" | "console" | "zsh" => "sh",
            "jsonc" | "jsonl" => "json",
            other => other,
        };
        Some(Self { state: ParseState::new(GRAMMARS.find_syntax_by_token(language)?), scopes: ScopeStack::new() })
    }

    fn line(&mut self, line: &str) -> Option<Runs> {
        if line.len() > LONGEST_LINE {
            return None;
        }
        let changes = self.state.parse_line(line, &GRAMMARS).ok()?;
        let mut runs = Runs::new();
        for (text, change) in ScopeRegionIterator::new(&changes, line) {
            self.scopes.apply(change).ok()?;
            let token_of = |scope: &Scope| TOKENS.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
            let token = self.scopes.as_slice().iter().rev().find_map(token_of);
            runs.push((token.map_or(Token::MdCodeBlock, |(_, token)| *token), text.to_owned()));
        }
        Some(runs)
    }
}

/// The whole lines of a block that were parsed so far.
struct Block {
    language: String,
    source: String,
    parser: Option<Parser>,
    rows: Vec<Runs>,
}

#[derive(Default)]
pub struct Highlighter {
    recent: VecDeque<Block>,
}

impl Highlighter {
    /// `language` is a name or a file extension.
    pub fn highlight(&mut self, code: &str, language: &str, theme: &Theme) -> Lines {
        let code = Clean::plain(code).as_str().replace('\t', "   ");
        let continued =
            self.recent.iter().position(|block| block.language == language && code.starts_with(&block.source));
        let mut block = continued.and_then(|index| self.recent.remove(index)).unwrap_or_else(|| Block {
            language: language.to_owned(),
            source: String::new(),
            parser: Parser::new(language),
            rows: Vec::new(),
        });
        let runs = |parser: Option<&mut Parser>, line: &str| {
            parser.and_then(|parser| parser.line(line)).unwrap_or_else(|| vec![(Token::MdCodeBlock, line.to_owned())])
        };
        let mut unfinished = None;
        for line in code[block.source.len()..].split_inclusive('\n') {
            block.parser.take_if(|_| block.rows.len() >= MOST_LINES);
            if let Some(whole) = line.strip_suffix('\n') {
                block.rows.push(runs(block.parser.as_mut(), whole));
                block.source.push_str(line);
            } else {
                unfinished = Some(runs(block.parser.clone().as_mut(), line));
            }
        }
        let styled = |runs: &Runs| -> Line<'static> {
            runs.iter().map(|(token, text)| Span::styled(text.clone(), theme.fg(*token))).collect()
        };
        let lines = block.rows.iter().chain(&unfinished).map(styled).collect();
        self.recent.push_front(block);
        self.recent.truncate(KEPT_BLOCKS);
        lines
    }
}
