//! Records the platform that a job is built for.

fn main() {
    let setting = |name| std::env::var(name).expect("cargo sets this for build scripts");
    let (arch, os) = (setting("CARGO_CFG_TARGET_ARCH"), setting("CARGO_CFG_TARGET_OS"));
    println!("cargo::rustc-env=MR_JOB_PLATFORM={arch}-{os}");
    println!("cargo::rerun-if-changed=build.rs");
}
