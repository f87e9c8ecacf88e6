//! What boots next, and the scripts and seeds that say so.

use super::{
    cloud_init::{Progress, read_report},
    cmdline,
    script::{Action, Script},
    template::{self, Context},
};
use proptest::prelude::*;
use rackd_model::*;

const MAC: Mac = Mac([0x52, 0x54, 0, 0, 0, 1]);

fn context() -> Context {
    let (site, name) = (Site::default(), "web-1".parse().unwrap());
    let node = Node::declared(Id([1; 16]), name, NodeSpec::new(MAC), Origin::File, &site);
    Context::sample(&site, &node, &[Name::fixed("a")].into())
}

fn script(dialect: Dialect, message: &str, action: Action) -> String {
    let (server, rack) = ("198.19.0.1:8080".parse().unwrap(), &Name::fixed("dc0"));
    let script = Script {
        mac: MAC,
        platform: Platform::UefiAmd64,
        dialect,
        server,
        rack,
        node: None,
        message,
        action,
    };
    script.render().unwrap()
}

#[test]
fn a_template_names_its_secrets_and_its_errors_show_none() {
    let named = |source| {
        template::secrets_named(source)
            .map(|names| Vec::from_iter(names.iter().map(Name::to_string)))
    };
    let source = "# secrets.comment\n{{ secrets.a }} {% if x %}{{ secrets['b-c'] }}{% endif %} {{ node.secrets }}";
    assert_eq!(named(source).unwrap(), ["a", "b-c"]);
    assert!(named("{{ secrets[node.name] }}").is_err());

    let context = context().with_secrets([(Name::fixed("a"), Secret::new("hunter2"))].into());
    let error = template::render("{{ secrets.a }}\n{{ node.rol }}", &context).unwrap_err();
    assert_eq!(error.line, Some(2));
    assert!(
        error.message.contains("node.rol") && !error.message.contains("hunter2"),
        "{error}"
    );
    assert_eq!(
        template::render("{{ node.role | default('none') }}\n", &context).unwrap(),
        "none\n"
    );
}

#[test]
fn a_command_line_that_a_loader_would_misread_is_refused() {
    let check = |cmdline: &str| {
        let mut profile = Profile::new(ImageChoice::One(Name::fixed("live")));
        profile.cmdline = cmdline.to_owned();
        cmdline::check(&profile, context(), None)
    };
    check("a=b;c d=\"e f\" host={{ node.name }} root={{ files.rootfs }}\nquiet").unwrap();
    use cmdline::Error::*;
    for (bad, error) in [
        ("a && shell", IpxeSyntax("&&".into())),
        ("a || b", IpxeSyntax("||".into())),
        ("a ; b", IpxeSyntax(";".into())),
        ("a #b", IpxeSyntax("#b".into())),
        ("a=${net0/ip}", IpxeVariable),
        ("a\\", IpxeSyntax("a\\".into())),
        ("a=\"b", OpenQuote),
        ("é", NotAscii("é".into())),
    ] {
        assert_eq!(check(bad), Err(error));
    }
    for undefined in ["{{ secrets.a }}", "{{ config_url }}"] {
        assert!(matches!(check(undefined), Err(Template(_))), "{undefined}");
    }
}

#[test]
fn each_loader_gets_the_arguments_in_its_own_quoting() {
    let boot = || Action::Boot {
        kernel: BootPath::Loader(Name::fixed("kernel")),
        initrds: ["initrd0", "initrd1"]
            .map(|name| BootPath::Loader(Name::fixed(name)))
            .into(),
        arguments: ["ds=nocloud-net;s=http://a/", "b=\"c $d\""]
            .map(String::from)
            .into(),
    };
    let ipxe = "kernel http://198.19.0.1:8080/rackd/kernel initrd=initrd0 initrd=initrd1 ds=nocloud-net;s=http://a/ b=\"c $d\" ";
    assert!(script(Dialect::Ipxe, "", boot()).contains(ipxe));
    assert!(
        script(Dialect::Grub, "", boot())
            .contains("linux /rackd/kernel 'ds=nocloud-net;s=http://a/' 'b=c $d'")
    );
}

#[test]
fn only_the_finish_of_the_last_stage_ends_cloud_init() {
    let read = |name, kind, result| {
        let event =
            format!(r#"{{"name": "{name}", "event_type": "{kind}", "result": "{result}"}}"#);
        read_report(event.as_bytes()).unwrap()
    };
    assert_eq!(read("modules-final", "start", ""), Progress::default());
    assert_eq!(
        read("modules-final/config-runcmd", "finish", "SUCCESS"),
        Progress::default()
    );
    assert!(!read("modules-config", "finish", "SUCCESS").finished);
    let last = read("modules-final", "finish", "FAIL");
    assert!(last.finished && last.failure.is_some());
}

proptest! {
    #![proptest_config(rackd_testing::seeded(256))]

    #[test]
    fn no_message_becomes_a_command(message in "(\\PC|[\n\r'\"$;&|#{}\\\\]){0,40}") {
        for dialect in [Dialect::Ipxe, Dialect::Grub] {
            let syntax = |text: String| text.replace(|c| !"\n\r'\"$;&|#{}\\".contains(c), "");
            prop_assert_eq!(syntax(script(dialect, &message, Action::Retry)), syntax(script(dialect, "", Action::Retry)));
        }
    }

    #[test]
    fn a_path_that_parses_is_written_back_to_the_same_thing(path in "(rackd|grub)(/(script|image|node|52-54-00-00-00-01|[0-9a-f]{32}|[0-9a-f]{64}|bios.ipxe|grub.cfg|\\PC{0,4})){1,4}") {
        if let Some(parsed) = BootPath::parse(&path) {
            prop_assert_eq!(BootPath::parse(&parsed.to_string()), Some(parsed));
        }
    }
}
