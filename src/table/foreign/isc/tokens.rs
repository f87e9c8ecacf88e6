//! The words and punctuation of dhcpd's files, each with its line.

use crate::foreign::quoted_length;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Open,
    Close,
    End,
    /// A string that runs to the end of the file.
    Unclosed,
}

pub(super) struct Tokens<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(rest: &'a str) -> Self {
        Self { rest, line: 1 }
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (usize, Token<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let is_gap = |c: char| c.is_whitespace() || c == ',';
        loop {
            self.take(self.rest.len() - self.rest.trim_start_matches(is_gap).len());
            let (line, all) = (self.line, self.rest.len());
            let (length, token) = match self.rest.chars().next()? {
                '#' => {
                    self.take(self.rest.find('\n').unwrap_or(all));
                    continue;
                }
                '{' => (1, Token::Open),
                '}' => (1, Token::Close),
                ';' => (1, Token::End),
                '"' => match quoted_length(self.rest) {
                    Some(length) => (length, Token::Word(&self.rest[1..length - 1])),
                    None => (all, Token::Unclosed),
                },
                _ => {
                    let end = self.rest.find(|c| is_gap(c) || "{};\"#".contains(c));
                    let length = end.unwrap_or(all);
                    (length, Token::Word(&self.rest[..length]))
                }
            };
            self.take(length);
            return Some((line, token));
        }
    }
}
