crm: {base_url: 'http://<api>'}
