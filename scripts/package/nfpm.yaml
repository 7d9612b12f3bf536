# scripts/package/dist sets the variables, and stages usr/ beside a copy of this file.
name: cagerun
version: ${VERSION}
arch: ${ARCH}
maintainer: ${MAINTAINER}
section: devel
description: |-
  Run unreviewed code in a cage, and get a receipt of what it tried
  One static binary that confines a command with Linux namespaces.
contents:
  - {src: usr, dst: /usr, type: tree}
scripts:
  postinstall: postinstall
  preremove: preremove
