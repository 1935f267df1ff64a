//! Finding the kernel in a reply that calls no tool.

use hone_llm::without_thinking;

/// The labels of fenced blocks that hold something other than a kernel.
const NOT_KERNELS: [&str; 7] = ["diff", "patch", "json", "sh", "bash", "shell", "console"];

/// The file in a reply that holds just one fenced block of code, and the prose around it.
pub fn fenced_file(reply: &str) -> Option<(String, String)> {
    let mut prose = String::new();
    let mut blocks = Vec::new();
    let mut lines = without_thinking(reply).lines();
    while let Some(line) = lines.next() {
        let Some(label) = line.trim().strip_prefix("```") else {
            prose.extend([line, "\n"]);
            continue;
        };
        let mut code = String::new();
        loop {
            // A block that never closes was cut off.
            match lines.next()? {
                line if line.trim().starts_with("```") => break,
                line => code.extend([line, "\n"]),
            }
        }
        let label = label.trim_start_matches('`').trim().to_lowercase();
        if !NOT_KERNELS.contains(&label.as_str()) && !code.trim().is_empty() {
            blocks.push(code);
        }
    }
    let [file] = <[String; 1]>::try_from(blocks).ok()?;
    Some((file, prose.trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn just_one_whole_block_is_a_file() {
        let found = fenced_file(
            "<think>```c\nscrap\n```</think>Unroll.\r\n```cuda\r\nint \
             x;\r\n```\r\n```sh\nmake\n```",
        );
        assert_eq!(found, Some(("int x;\n".into(), "Unroll.".into())));
        for reply in [
            "no code",
            "```c\na\n```\n```c\nb\n```",
            "```c\ncut off",
            "```diff\n-a\n+b\n```",
        ] {
            assert_eq!(fenced_file(reply), None, "{reply}");
        }
    }
}
