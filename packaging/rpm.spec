# Builds either .rpm from the files that dist.sh has laid out in the folder `tree`.

# Package the binaries unmodified, and keep the output reproducible.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost keyvouch
%global _binary_payload w6.gzdio
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
%global source_date_epoch_from_changelog 0

Name: %{program}
Version: %{program_version}
Release: %{revision}
Summary: %(head -n 1 '%{parts}/description')
License: MIT OR Apache-2.0
Packager: %{maintainer}
%if "%{program}" == "keyvouch"
Recommends: keyvouch-helper
Recommends: openssh-clients
%endif

%description
%(tail -n +2 '%{parts}/description')

%install
mkdir -p '%{buildroot}'
cp -a '%{tree}' '%{buildroot}/usr'

%post -f %{parts}/postinst

%preun -f %{parts}/prerm

%files
%defattr(-, root, root, -)
/usr/bin/%{name}
/usr/share/bash-completion/completions/%{name}
/usr/share/fish/vendor_completions.d/%{name}.fish
/usr/share/zsh/site-functions/_%{name}
%dir /usr/share/doc/%{name}
%license /usr/share/doc/%{name}/LICENSE-*
%license /usr/share/doc/%{name}/copyright
%doc /usr/share/doc/%{name}/*.md
%doc /usr/share/doc/%{name}/docs
%doc /usr/share/man/man1/*
%if "%{program}" == "keyvouch"
%doc /usr/share/doc/%{name}/alerts.yml
/usr/lib/systemd/system/keyvouch.service
%else
/usr/bin/keyvouch-node
%endif
