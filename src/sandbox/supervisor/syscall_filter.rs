//! The seccomp filters of a confined process, which cover what Landlock does not.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{c_int, c_long};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule, sock_filter};
use seccompiler::{SeccompCmpArgLen, SeccompCondition};
use tower::BoxError;

use crate::sandbox::kernel::LandlockAbi;

const SYS_FCHMODAT2: c_long = 452;
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
/// The bits of a socket's type that are not flags.
const SOCKET_TYPE: SeccompCmpOp = MaskedEq(0xf);

/// A comparison of the argument at an index with a value.
type Condition = (u8, SeccompCmpOp, c_int);

fn has_flag(index: u8, flag: c_int) -> Condition {
    (index, MaskedEq(flag as u64), flag)
}

/// System calls that get one treatment, each when all of its conditions hold.
#[derive(Default)]
struct Matches(Vec<(c_long, Vec<Condition>)>);

impl Matches {
    fn add(&mut self, syscalls: &[c_long], conditions: &[Condition]) {
        (self.0).extend(syscalls.iter().map(|&call| (call, conditions.to_vec())));
    }

    /// Compiles a program that returns `action` for these calls, and allows all others.
    fn compile(self, action: u32) -> Result<BpfProgram, BoxError> {
        // `seccompiler` has no action for user notification, so this one stands in for `action`.
        const PLACEHOLDER: SeccompAction = SeccompAction::Trace(0);
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for (syscall, conditions) in self.0 {
            let conditions = conditions.into_iter().map(|(index, operator, value)| {
                SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value as u64)
            });
            let conditions = conditions.collect::<Result<Vec<_>, _>>()?;
            let rules = rules.entry(syscall).or_default();
            if !conditions.is_empty() {
                rules.push(SeccompRule::new(conditions)?);
            }
        }
        let architecture = std::env::consts::ARCH.try_into()?;
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, PLACEHOLDER, architecture)?;
        let mut program = BpfProgram::try_from(filter)?;
        for instruction in &mut program {
            if u32::from(instruction.code) == libc::BPF_RET
                && instruction.k == u32::from(PLACEHOLDER)
            {
                instruction.k = action;
            }
        }
        Ok(program)
    }
}

/// The compiled filters.
pub struct SyscallFilter {
    refusals: [BpfProgram; 5],
    supervised: BpfProgram,
}

impl SyscallFilter {
    pub fn new(abi: LandlockAbi, restricts_network: bool) -> Result<SyscallFilter, BoxError> {
        use libc::*;
        // A call that seems not to exist makes a library fall back on one that can be checked.
        let [mut denied, mut absent, mut ignored, mut supervised] = <[Matches; 4]>::default();

        // The supervisor could neither measure a process that is not dumpable, nor connect for it.
        ignored.add(&[SYS_prctl], &[(0, Eq, PR_SET_DUMPABLE), (1, Eq, 0)]);

        // It could fill the disk between two measurements. Libraries write the bytes instead.
        let mut unsupported = Matches::default();
        unsupported.add(&[SYS_fallocate], &[]);
        // Landlock does not cover modes, and this one would hand the gateway's account to others.
        let set_user_id = |at| [has_flag(at, S_ISUID as c_int)];
        denied.add(&[SYS_fchmod], &set_user_id(1));
        denied.add(&[SYS_fchmodat, SYS_FCHMODAT2], &set_user_id(2));
        #[cfg(target_arch = "x86_64")]
        denied.add(&[SYS_chmod], &set_user_id(1));
        // io_uring makes system calls that no filter sees.
        absent.add(&[SYS_io_uring_setup], &[]);
        // All processes of one account share its keys and its System V objects.
        denied.add(&[SYS_keyctl, SYS_add_key, SYS_request_key], &[]);
        denied.add(
            &[
                SYS_shmget,
                SYS_shmat,
                SYS_shmctl,
                SYS_mq_open,
                SYS_mq_unlink,
            ],
            &[],
        );
        denied.add(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl], &[]);
        denied.add(&[SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl], &[]);
        denied.add(
            &[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog],
            &[],
        );
        let families = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK];
        denied.add(&[SYS_socket], &families.map(|family| (0, Ne, family)));

        supervised.add(&[SYS_connect, SYS_setpriority, SYS_ioprio_set], &[]);
        let of_another_process = [(0, Ne, 0)];
        supervised.add(&[SYS_prlimit64, SYS_sched_setaffinity], &of_another_process);
        let scheduling = [
            SYS_sched_setscheduler,
            SYS_sched_setparam,
            SYS_sched_setattr,
        ];
        supervised.add(&scheduling, &of_another_process);

        if restricts_network {
            for family in [AF_INET, AF_INET6].map(|family| (0, Eq, family)) {
                for kind in [SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_DCCP] {
                    denied.add(&[SYS_socket], &[family.clone(), (1, SOCKET_TYPE, kind)]);
                }
                denied.add(&[SYS_socket], &[family, (2, Ne, 0), (2, Ne, IPPROTO_TCP)]);
            }
            // TCP Fast Open connects without `connect`.
            denied.add(&[SYS_sendto, SYS_sendmmsg], &[has_flag(3, MSG_FASTOPEN)]);
            denied.add(&[SYS_sendmsg], &[has_flag(2, MSG_FASTOPEN)]);
            supervised.add(&[SYS_listen], &[]);
        }
        if !abi.restricts_signals() {
            supervised.add(&[SYS_kill, SYS_tkill, SYS_tgkill], &[]);
            supervised.add(&[SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo], &[]);
            absent.add(&[SYS_pidfd_send_signal], &[]);
            // These have the kernel signal a process when a file is ready.
            for (syscall, command) in [
                (SYS_fcntl, F_SETOWN),
                (SYS_fcntl, self::F_SETOWN_EX),
                (SYS_ioctl, self::FIOSETOWN),
                (SYS_ioctl, self::SIOCSPGRP),
            ] {
                denied.add(&[syscall], &[(1, Eq, command)]);
            }
        }
        if !abi.restricts_truncation() {
            denied.add(&[SYS_truncate], &[]);
            absent.add(&[SYS_openat2], &[]);
            // Landlock checks the right to write only when a file is opened for writing.
            for mode in [O_RDONLY, O_ACCMODE] {
                let flags = |at| (at, MaskedEq((O_ACCMODE | O_TRUNC) as u64), mode | O_TRUNC);
                denied.add(&[SYS_openat], &[flags(2)]);
                #[cfg(target_arch = "x86_64")]
                denied.add(&[SYS_open], &[flags(1)]);
            }
        }
        let error = |number: c_int| SECCOMP_RET_ERRNO | number as u32;
        Ok(SyscallFilter {
            refusals: [
                denied.compile(error(EPERM))?,
                absent.compile(error(ENOSYS))?,
                ignored.compile(error(0))?,
                unsupported.compile(error(EOPNOTSUPP))?,
                refuse_x32(error(ENOSYS)),
            ],
            supervised: supervised.compile(SECCOMP_RET_USER_NOTIF)?,
        })
    }

    /// Applies the filters to this process. Returns the descriptor at which its supervised calls
    /// arrive.
    #[expect(unsafe_code, reason = "`seccompiler` cannot ask for a listener")]
    pub fn install(&self) -> io::Result<OwnedFd> {
        for program in &self.refusals {
            seccompiler::apply_filter(program).map_err(|_| io::Error::last_os_error())?;
        }
        let program = libc::sock_fprog {
            len: self.supervised.len() as u16,
            filter: self.supervised.as_ptr().cast_mut().cast(),
        };
        // Without the second flag, a signal would restart a call that has already been carried out.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel only reads the program, whose instructions have its layout, and a
        // result that is not negative is a new descriptor.
        unsafe {
            match libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &program,
            ) {
                ..0 => Err(io::Error::last_os_error()),
                listener => Ok(OwnedFd::from_raw_fd(listener as c_int)),
            }
        }
    }
}

/// A program that refuses the x32 ABI, in which every call has a second number that the other
/// programs would not match.
fn refuse_x32(action: u32) -> BpfProgram {
    use libc::{BPF_ABS, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, SECCOMP_RET_ALLOW};
    const X32_SYSCALL_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, k, jf| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    vec![
        instruction(BPF_LD | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JGE, X32_SYSCALL_BIT, 1),
        instruction(BPF_RET, action, 0),
        instruction(BPF_RET, SECCOMP_RET_ALLOW, 0),
    ]
}
